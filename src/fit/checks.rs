//! The ranges of the options, and which of them go together.

use super::{Grid, Solver, Trainer};
use crate::data::Dataset;
use crate::engine::Device;
use crate::{Error, Result};

impl Trainer {
    /// Checks the options, as every fit does first, and returns the solver that they select.
    ///
    /// # Errors
    /// [`Error::InvalidOption`] if one is out of range, or at odds with another.
    pub fn check(&self) -> Result<Solver> {
        let require = |name, value: f64, valid: bool, range: &str| match valid && value.is_finite() {
            true => Ok(()),
            false => Err(Error::option(name, format!("must be {range}, not {value}"))),
        };
        let at_least_zero = [
            ("l1", self.definition.penalty.l1),
            ("l2", self.definition.penalty.l2),
            ("decay", self.decay.unwrap_or(0.0)),
            ("tol", self.tol.unwrap_or(0.0)),
            ("tol_step", self.tol_step),
            ("tol_loss", self.tol_loss),
        ];
        for (name, value) in at_least_zero {
            require(name, value, value >= 0.0, "a number of 0 or more")?;
        }
        if let Some(gap) = self.tol_gap {
            require("tol_gap", gap, (1e-15..1.0).contains(&gap), "at least 1e-15 and below 1")?;
        }
        self.check_model()?;
        for &rate in &self.learning_rates {
            require("learning_rate", rate, rate > 0.0, "a number above 0")?;
        }
        let momentum = self.momentum.unwrap_or(0.0);
        require("momentum", momentum, (0.0..1.0).contains(&momentum), "at least 0 and below 1")?;
        require("batch_size", 0.0, self.batch_size != Some(0), "1 or more")?;
        if self.batch_size.is_some() && matches!(self.device, Device::Gpu | Device::GpuAt(_) | Device::AllGpus) {
            return Err(Error::option("batch_size", "needs device cpu or auto: small batches cannot fill a GPU"));
        }

        let of_gd = [
            ("learning_rate", !self.learning_rates.is_empty()),
            ("momentum", self.momentum.is_some()),
            ("decay", self.decay.is_some()),
            ("batch_size", self.batch_size.is_some()),
        ];
        match (self.solver, of_gd.into_iter().find(|&(_, given)| given)) {
            (Some(Solver::Auto), Some((name, _))) => Err(Error::option(name, "belongs to solver gd, not auto")),
            (Some(Solver::Gd), _) | (None, Some(_)) if self.tol_gap.is_some() => {
                Err(Error::option("tol_gap", "belongs to solver auto, not gd"))
            }
            (Some(Solver::Gd), _) | (None, Some(_)) => Ok(Solver::Gd),
            (_, None) => Ok(Solver::Auto),
        }
    }

    fn check_model(&self) -> Result<()> {
        self.loss.check()?;
        if self.std_errors.is_some()
            && (!self.definition.penalty.is_zero() || self.definition.positive || self.search.is_some())
        {
            return Err(Error::option(
                "std_errors",
                "needs a fit with no penalty and no constraint, which would bias the coefficients",
            ));
        }
        let Some(search) = &self.search else { return Ok(()) };
        if !(2..=1000).contains(&search.folds) {
            return Err(Error::option("cv", format!("must be from 2 to 1000 folds, not {}", search.folds)));
        }
        if self.learning_rates.len() > 1 {
            return Err(Error::option("cv", "takes one learning rate, or none"));
        }
        for (name, grid) in [("l1", &search.l1), ("l2", &search.l2)] {
            if matches!(grid, Grid::Values(values) if values.is_empty() || !values.iter().all(|value| value.is_finite() && *value >= 0.0))
            {
                return Err(Error::option(name, "must be one or more numbers of 0 or more"));
            }
        }
        Ok(())
    }

    /// Checks the options against the shape of `data`.
    pub(super) fn check_for(&self, data: &Dataset<'_>) -> Result<()> {
        let of_one_target = [
            ("l1", self.definition.penalty.l1 > 0.0 || self.search.as_ref().is_some_and(|search| search.l1.is_used())),
            ("positive", self.definition.positive),
            ("std_errors", self.std_errors.is_some()),
        ];
        match of_one_target.into_iter().find(|&(_, given)| given && data.y.len() > 1) {
            Some((name, _)) => Err(Error::option(name, "takes one target; fit each by itself")),
            None => Ok(()),
        }
    }
}
