//! Columns that by themselves show that an unpenalised loss has no optimum.

use super::{Link, Task};

/// The columns whose values have one sign, on rows that lack some class or have no events. Moving such a
/// column's coefficient lowers J for ever.
pub(crate) fn one_sided_columns(task: &Task<'_>) -> Vec<usize> {
    let (data, classes) = (&task.data, task.data.class_names().len());
    let needed = match task.loss.link() {
        _ if task.whole.is_some() => return Vec::new(),
        Link::Identity => return Vec::new(),
        Link::Log => 2,
        // Classes that share a bit count as present if any is, which can only miss a column.
        Link::Logit | Link::Softmax => u64::MAX >> (64 - classes.min(64)),
    };
    let (mut outcomes, mut signs) = (vec![0_u64; data.columns()], vec![0_u8; data.columns()]);
    for row in (0..data.rows()).filter(|&row| data.weight(row) > 0.0) {
        let outcome = if classes > 0 { data.y[0].get(row) as u32 % 64 } else { u32::from(data.y[0].get(row) > 0.0) };
        data.x.for_each_stored(row, |(j, value)| {
            outcomes[j] |= u64::from(value != 0.0) << outcome;
            signs[j] |= u8::from(value != 0.0) << u8::from(value > 0.0);
        });
    }
    (0..data.columns()).filter(|&j| signs[j].count_ones() == 1 && outcomes[j] & needed != needed).collect()
}
