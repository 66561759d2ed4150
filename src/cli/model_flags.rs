//! The flags that say what to minimise.

use clap::builder::PossibleValuesParser;

use crate::{ClassWeights, Error, Grid, Loss, Penalty, Result, Search, StdErrors, Trainer, WeightType};

#[derive(clap::Args)]
pub struct LossFlags {
    /// What to minimise [default: squared for numbers; logistic or multinomial for text]
    #[arg(long, help_heading = "Model", value_parser = PossibleValuesParser::new(Loss::ALL.map(Loss::name)))]
    loss: Option<String>,
    /// For tweedie: the variance grows as the mean to this power [default: 1.5]
    #[arg(long, help_heading = "Model", value_name = "P")]
    power: Option<f64>,
    /// For huber: errors beyond this size, in the target's units, count linearly [default: 1]
    #[arg(long, help_heading = "Model", value_name = "X")]
    delta: Option<f64>,
}

impl LossFlags {
    /// The loss, unless it is left to the target.
    pub fn loss(&self) -> Result<Option<Loss>> {
        for (flag, value, owner) in [("power", self.power, "tweedie"), ("delta", self.delta, "huber")] {
            if value.is_some() && self.loss.as_deref() != Some(owner) {
                return Err(Error::option(flag, format!("needs --loss {owner}")));
            }
        }
        self.loss.as_deref().map(|name| Loss::named(name, self.power.or(self.delta))).transpose()
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Model")]
pub struct ModelFlags {
    #[command(flatten)]
    pub loss: LossFlags,
    /// The ridge penalty: J gains l2 |w|² / 2. With --cv, a list or "auto"
    #[arg(long, value_name = "X", value_parser = grid)]
    l2: Option<Grid>,
    /// The lasso penalty: J gains l1 |w|₁. With --cv, a list or "auto"
    #[arg(long, value_name = "X", value_parser = grid)]
    l1: Option<Grid>,
    /// Choose the penalty by cross-validation on K folds: l2, unless --l1 or --l2 lists what to try
    #[arg(long, value_name = "K")]
    cv: Option<usize>,
    /// Report standard errors, p-values and intervals
    #[arg(long, value_name = "KIND", num_args = 0..=1, require_equals = true, default_missing_value = "classical")]
    std_errors: Option<StdErrors>,
    /// What --weights mean to standard errors
    #[arg(long, value_name = "TYPE", default_value = "variance")]
    weight_type: WeightType,
    /// Make each class count the same, or give factors such as fraud=20
    #[arg(long, value_name = "balanced|CLASS=X,...", value_parser = class_weights)]
    pub class_weights: Option<ClassWeights>,
    /// Fit no intercept
    #[arg(long)]
    no_intercept: bool,
    /// Fit as if each column were standardised; coefficients stay in the data's units
    #[arg(long)]
    pub standardize: bool,
    /// Allow no negative coefficient
    #[arg(long)]
    positive: bool,
    /// Keep this share of the rows out of the fit, and report on them
    #[arg(long, value_name = "SHARE")]
    pub holdout: Option<f64>,
}

fn grid(text: &str) -> std::result::Result<Grid, &'static str> {
    let values = || text.split(',').map(|value| value.trim().parse().ok()).collect::<Option<_>>().map(Grid::Values);
    (text == "auto")
        .then_some(Grid::Auto)
        .or_else(values)
        .ok_or("give a number; or with --cv, a list such as 0.1,1 or auto")
}

fn class_weights(text: &str) -> std::result::Result<ClassWeights, &'static str> {
    let factor = |entry: &str| {
        entry.rsplit_once('=').and_then(|(class, factor)| Some((class.trim().into(), factor.trim().parse().ok()?)))
    };
    let given = || text.split(',').map(factor).collect::<Option<_>>().map(ClassWeights::Given);
    (text == "balanced")
        .then_some(ClassWeights::Balanced)
        .or_else(given)
        .ok_or("write balanced, or a list such as yes=5,no=1")
}

impl ModelFlags {
    /// A part of the penalty that is not given is 0; but if nothing is left to search, l2 is searched.
    fn grids(&self) -> [Grid; 2] {
        let zero = || Grid::Values(vec![0.0]);
        let l1 = self.l1.clone().unwrap_or_else(zero);
        let searches_l2 = self.cv.is_some() && matches!(&l1, Grid::Values(values) if values.len() == 1);
        [l1, self.l2.clone().unwrap_or_else(|| if searches_l2 { Grid::Auto } else { zero() })]
    }

    pub fn is_penalised(&self) -> bool {
        self.grids().iter().any(Grid::is_used)
    }

    pub fn trainer(&self) -> Result<Trainer> {
        let trainer =
            Trainer::new().intercept(!self.no_intercept).standardize(self.standardize).positive(self.positive);
        let trainer = self.std_errors.into_iter().fold(trainer, Trainer::std_errors).weight_type(self.weight_type);
        let single = |name, grid| match grid {
            Grid::Values(values) if values.len() == 1 => Ok(values[0]),
            _ => Err(Error::option(name, "takes a list, or auto, only with --cv")),
        };
        let [l1, l2] = self.grids();
        Ok(match self.cv {
            Some(folds) => trainer.cv(Search { folds, l1, l2 }),
            None => trainer.penalty(Penalty { l1: single("l1", l1)?, l2: single("l2", l2)? }),
        })
    }
}
