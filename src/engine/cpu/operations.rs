//! The CPU engine's operations on chosen rows.

use faer::MatRef;

use super::chosen::Functions;
use super::doubled::doubled_sums;
use super::gram::gram;
use super::{Block, CpuEngine, Gather};
use crate::data::{Precision, Symmetric};
use crate::engine::{BatchProducts, Design, Engine, Moments, Sample, Sums};
use crate::problem::Interruption;
use crate::{Error, Result};

impl CpuEngine {
    fn gather<'d>(&self, design: &Design<'d>) -> Gather<'d> {
        let mut gather = Gather::new(design.data, design.units, self.cpu.level);
        if let Some(features) = design.features {
            gather = gather.only(features);
        }
        if design.has_targets { gather.with_targets() } else { gather }
    }
}

impl Engine for CpuEngine {
    fn scores(&self, design: &Design<'_>, rows: &[usize], vectors: &[f64]) -> Vec<f64> {
        let gather = self.gather(design);
        let functions = Functions::new(&gather, vectors);
        let count = vectors.len() / gather.width();
        let height = functions.height();
        let mut scores = vec![0.0; rows.len() * count];
        // Enough jobs to balance many cores, each large enough to repay waking one.
        let job = (rows.len() / 16).max(4 * height / count.div_ceil(4)).max(16);
        self.cpu.threads.map(rows.chunks(job).zip(scores.chunks_mut(job * count)), |(rows, scores)| {
            let mut block = Block::default();
            for (rows, scores) in rows.chunks(height).zip(scores.chunks_mut(height * count)) {
                functions.apply(rows, &mut block, scores);
            }
        });
        scores
    }

    fn batch_products<'d>(&self, design: &Design<'d>) -> BatchProducts<'d> {
        let gather = self.gather(design);
        let mut block = Block::default();
        let mut scores = Vec::new();
        Box::new(move |rows, vectors, respond, out| {
            let functions = Functions::new(&gather, vectors);
            scores.resize(rows.len() * vectors.len() / gather.width(), 0.0);
            functions.apply(rows, &mut block, &mut scores);
            respond(&mut scores);
            functions.gradients(rows, &block, &scores, out);
        })
    }

    fn gram(
        &self,
        design: &Design<'_>,
        sample: &Sample,
        basis: Option<MatRef<'_, f64>>,
        precision: Precision,
        interruption: &Interruption,
    ) -> Result<Symmetric> {
        let gather = self.gather(design);
        let is_interrupted = || interruption.is_set();
        let lower = match (precision, basis) {
            (Precision::F32, None) => gram(self.cpu, &gather, sample, None, is_interrupted).map(Symmetric::F32),
            _ => gram(self.cpu, &gather, sample, basis, is_interrupted).map(Symmetric::F64),
        };
        lower.ok_or(Error::Interrupted)
    }

    fn moments(&self, design: &Design<'_>, rows: &[usize], weights: MatRef<'_, f64>) -> Vec<Moments> {
        Moments::of(self.cpu.threads, &self.gather(design), rows, weights)
    }

    fn copy_rows(&self, design: &Design<'_>, sample: &Sample) -> Block<f64> {
        let mut block = Block::default();
        self.gather(design).fill(&sample.rows, &sample.root_weights, &mut block);
        block
    }

    fn doubled_sums(&self, design: &Design<'_>, model: &[f64]) -> Sums {
        doubled_sums(self.cpu, design.data, design.units, model)
    }
}
