//! The sum of engines that each hold a run of the rows, and work at the same time.

use std::ops::Range;

use super::{PassEngine, Sums};
use crate::problem::Task;
use crate::{Error, Result};

pub(super) struct Parts(pub Vec<Box<dyn PassEngine>>);

impl PassEngine for Parts {
    fn sums(&mut self, task: &Task<'_>, parameters: &[f64]) -> Result<Sums> {
        let (last, others) = self.0.split_last_mut().expect("there is a part");
        std::thread::scope(|scope| {
            let running = Vec::from_iter(others.iter_mut().map(|part| scope.spawn(|| part.sums(task, parameters))));
            let own = last.sums(task, parameters);
            let mut finished =
                running.into_iter().map(|part| part.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            finished.try_fold(own?, |total, part| Ok(total.plus(part?)))
        })
    }

    fn reweigh(&mut self, task: &Task<'_>) -> Result<()> {
        self.0.iter_mut().try_for_each(|part| part.reweigh(task))
    }
}

/// What a device made of its rows, and how many it took.
type Loaded<E> = (E, usize);

/// Offers each of `devices` an equal share of the `rows` that are left, and a smaller one whenever it runs
/// out of memory. `load` may take fewer than it is offered. Returns what each made, and the rows that none took.
pub(super) fn share_out<D, E>(
    rows: usize,
    devices: &[D],
    mut load: impl FnMut(&D, Range<usize>) -> Result<Option<Loaded<E>>>,
) -> Result<(Vec<Loaded<E>>, Range<usize>)> {
    let (mut loaded, mut first) = (Vec::new(), 0);
    for (index, device) in devices.iter().enumerate() {
        let fair = (rows - first).div_ceil(devices.len() - index);
        for offered in std::iter::successors(Some(fair), |&count| Some(count / 4 * 3)).take_while(|&count| count > 0) {
            match load(device, first..first + offered) {
                Err(Error::GpuOutOfMemory) => continue,
                outcome => loaded.extend(outcome?.inspect(|(_, taken)| first += taken)),
            }
            break;
        }
    }
    Ok((loaded, first..rows))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_that_runs_out_of_memory_is_offered_fewer_rows() {
        let load = |&room: &usize, rows: Range<usize>| match rows.len() <= room {
            true => Ok(Some((rows.start, rows.len()))),
            false => Err(Error::GpuOutOfMemory),
        };
        assert_eq!(share_out(1000, &[600, 600], load).unwrap(), (vec![(0, 500), (500, 500)], 1000..1000));
        assert_eq!(share_out(1000, &[0, 400, 300], load).unwrap(), (vec![(0, 375), (375, 261)], 636..1000));
        assert!(share_out::<_, ()>(10, &[()], |(), _| Err(Error::Gpu("lost".into()))).is_err());
    }
}
