//! A matrix that is uploaded once, for any number of fits.

use std::sync::Arc;

use ndarray::Array1;

use super::choice::Choice;
use super::cpu::Cpu;
use super::gpu::{AdapterKind, adapters};
use super::{Device, GpuPolicy, Placement, Resident};
use crate::data::{Dataset, Matrix};
use crate::problem::{Interruption, Loss, Task};
use crate::{Error, Result};

/// A matrix with a copy on a GPU. That copy serves fits with any targets, loss and weights, and predictions.
///
/// The matrix on the host is kept too, because some steps of a fit need `f64`.
///
/// ```
/// use downslope::{Dataset, Device, DeviceMatrix, Loss, Trainer};
/// use ndarray::array;
///
/// let x = DeviceMatrix::new(array![[1.0_f32], [2.0], [3.0], [4.0]], Device::Auto)?;
/// let line = Trainer::new().fit(&Dataset::new(&x, array![3.0, 5.0, 7.0, 9.0])?)?;
/// let odd_rows = Dataset::new(x.select(&[0, 2])?, array![2.0, 8.0])?;
/// let counts = Trainer::new().loss(Loss::Poisson).fit(&odd_rows)?;
/// assert!((line.model.predict(&x)?[3] - 9.0).abs() < 1e-5 && (counts.model.predict(&x)?[1] - 4.0).abs() < 1e-5);
/// # Ok::<(), downslope::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct DeviceMatrix<'a> {
    x: Matrix<'a>,
    placement: Placement,
}

impl<'a> DeviceMatrix<'a> {
    /// Checks `x` and uploads it to `device`. With [`Device::Auto`] it stays on the CPU unless a hardware GPU can hold it.
    ///
    /// # Errors
    /// If `x` is empty or holds a NaN or an infinity, or `device` is [`Device::AllGpus`]. If a GPU that was
    /// asked for is missing or fails, or has too little memory for all rows.
    pub fn new(x: impl Into<Matrix<'a>>, device: Device) -> Result<Self> {
        Self::interruptible(x, device, || false)
    }

    /// As [`new`](Self::new), but the upload ends with [`Error::Interrupted`] once `check` returns true.
    ///
    /// # Errors
    /// As [`new`](Self::new).
    pub fn interruptible(
        x: impl Into<Matrix<'a>>,
        device: Device,
        check: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Result<Self> {
        let choice = match device {
            Device::AllGpus => {
                return Err(Error::option("device", "must name one GPU, because one holds the whole matrix"));
            }
            Device::Auto => match adapters().into_iter().find(|adapter| adapter.kind != AdapterKind::Software) {
                Some(adapter) => Choice::Gpu(vec![adapter], "it is the best hardware GPU"),
                None => Choice::Cpu("no hardware GPU was found"),
            },
            _ => device
                .adapter(adapters)?
                .map_or(Choice::Cpu("as asked"), |adapter| Choice::Gpu(vec![adapter], "as asked")),
        };
        let (mut x, cpu) = (x.into().gathered(), Cpu::new(None)?);
        x.device_copy = None;
        let wants_gpu = matches!(choice, Choice::Gpu(..));
        let outline = Task::outline(Dataset::new(x.view(), Array1::<f32>::zeros(x.rows()))?, Loss::Squared);
        let policy = GpuPolicy {
            bytes: usize::MAX,
            may_fall_back: device == Device::Auto,
            interruption: Interruption(Some(Arc::new(check))),
        };
        let resident = Resident::load(outline, cpu, x.precision(), choice, &policy)?;
        let (copy, mut placement) = (resident.device_copy(), resident.placement.clone());
        drop(resident);
        match &copy {
            None if wants_gpu && device != Device::Auto => return Err(Error::GpuOutOfMemory),
            None if !placement.split.is_empty() => {
                placement = Placement::on_cpu(cpu, Error::GpuOutOfMemory.to_string())
            }
            _ => {}
        }
        x.device_copy = copy.map(|copy| Arc::new(copy) as _);
        Ok(Self { x, placement })
    }

    /// Where it is, and why there.
    pub fn placement(&self) -> &Placement {
        &self.placement
    }

    /// All rows, for a [`Dataset`] or a prediction.
    pub fn view(&self) -> Matrix<'_> {
        self.x.view()
    }

    /// These `rows`, in this order. Nothing is uploaded for a fit to them, unless they are under a
    /// sixteenth of all, or a row is named twice.
    ///
    /// # Errors
    /// [`Error::Shape`] if there is no such row.
    pub fn select<'s>(&'s self, rows: &'s [usize]) -> Result<Matrix<'s>> {
        if let Some(row) = rows.iter().find(|&&row| row >= self.x.rows()) {
            return Err(Error::Shape(format!("X has {} rows, so row {row} cannot be selected", self.x.rows())));
        }
        let mut selected = self.view();
        selected.selection = Some(rows.into());
        Ok(selected)
    }
}

impl<'m> From<&'m DeviceMatrix<'_>> for Matrix<'m> {
    fn from(matrix: &'m DeviceMatrix<'_>) -> Self {
        matrix.view()
    }
}
