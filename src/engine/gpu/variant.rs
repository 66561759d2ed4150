//! The gradient kernels, and the rule that picks one from the width of a row and its outputs.

use std::fmt;

/// What the choice of a kernel needs to know of an adapter.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Abilities {
    /// The largest workgroup: a power of two up to 1,024.
    pub max_threads: usize,
    pub workgroup_bytes: usize,
    pub subgroups: Subgroups,
    /// The side of the tiles that its matrix units multiply, if it has any.
    pub matrix_side: Option<usize>,
}

/// Matrix units, as a kernel is compiled for them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MatrixUnits {
    pub side: usize,
    /// The kernel is right if subgroups are no larger than this, and fastest if they are as large.
    pub subgroup_size: usize,
}

impl Abilities {
    /// The size of a workgroup that has no reason for another.
    pub fn threads(&self) -> usize {
        Variant::THREADS.min(self.max_threads)
    }

    /// The forms of its matrix units that are worth a trial, the fastest first.
    pub fn matrix_units(&self) -> impl Iterator<Item = MatrixUnits> {
        let sizes = match self.subgroups {
            Subgroups::Unused => Vec::new(),
            // Wherever the size can vary, matrix units come with one of these.
            Subgroups::OfAnySize => vec![32, 64],
            Subgroups::Of(size) => vec![size],
        };
        sizes.into_iter().filter_map(|subgroup_size| Some(MatrixUnits { side: self.matrix_side?, subgroup_size }))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Subgroups {
    Unused,
    /// The driver picks their size for each shader.
    OfAnySize,
    /// Knowing it lets the compiler unroll the shuffles.
    Of(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kernel {
    /// `gradient_tile.wgsl`, with this many threads to a row.
    Tile { lanes: usize },
    /// `gradient_row.wgsl`
    Row,
    /// `gradient_split.wgsl`
    Split,
    /// Two matrix products for each block of rows, with `scored_rows.wgsl` between them.
    Products { may_use_units: bool },
    /// `sparse_product.wgsl` and `sparse_rows.wgsl`
    Sparse,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Variant {
    pub kernel: Kernel,
    pub threads: usize,
    /// Only where a whole workgroup shares a row are they quicker than workgroup memory.
    pub subgroups: Subgroups,
    /// The workgroups to launch for each buffer, if it has enough rows. More of them balance the
    /// load better, and write more partial sums.
    pub groups: usize,
}

impl Variant {
    const THREADS: usize = 256;
    const GROUPS: usize = 1024;
    /// With more outputs, adding up the lanes of each costs more than a second read of X.
    const FEW_OUTPUTS: usize = 4;

    /// The rule, as tuned on an H100. `downslope bench --variants` times it against all the others.
    pub fn choose(columns: usize, outputs: usize, abilities: Abilities) -> Self {
        let threads = abilities.threads();
        let base = Self { kernel: Kernel::Split, threads, subgroups: Subgroups::Unused, groups: Self::GROUPS };
        // Each load costs a thread 4 registers, and 2 more for each output. Up to about 96, several
        // workgroups share a multiprocessor, so that one loads while another waits at its barrier.
        let lanes = columns.div_ceil((96 / (4 + 2 * outputs)).clamp(1, 12)).next_power_of_two();
        if lanes <= threads && outputs <= Self::FEW_OUTPUTS {
            return Self { kernel: Kernel::Tile { lanes }, ..base };
        }
        if outputs > 1 {
            return Self { kernel: Kernel::Products { may_use_units: true }, ..base };
        }
        // Here a load costs 12 registers. Past five loads few workgroups fit, and their partial sums are long.
        let row_threads = columns.div_ceil(4 * 8).next_power_of_two().max(threads);
        let groups = if columns > 5120 { Self::GROUPS / 4 } else { Self::GROUPS };
        match row_threads <= abilities.max_threads.min(512) {
            true => Self { kernel: Kernel::Row, threads: row_threads, subgroups: abilities.subgroups, groups },
            false => Self { subgroups: abilities.subgroups, ..base },
        }
    }

    pub fn sparse(abilities: Abilities) -> Self {
        Self { kernel: Kernel::Sparse, threads: abilities.threads(), subgroups: Subgroups::Unused, groups: 1 }
    }

    /// Every variant that could be the best for this shape on some card, the chosen one first.
    pub fn all(columns: usize, outputs: usize, abilities: Abilities) -> Vec<Self> {
        let chosen = Self::choose(columns, outputs, abilities);
        let mut all = vec![chosen];
        if outputs > 1 {
            let plain = Self { kernel: Kernel::Products { may_use_units: false }, ..chosen };
            all.extend((abilities.matrix_side.is_some() || chosen.lanes() < chosen.threads).then_some(plain));
            return all;
        }
        for threads in [128, 256, 512, 1024].into_iter().filter(|&threads| threads <= abilities.max_threads) {
            let tiles = (0..=threads.ilog2()).map(|power| 1 << power).filter(|&lanes| {
                threads <= 512 && (4.min(columns)..=32).contains(&columns.div_ceil(lanes)) && lanes <= columns
            });
            let row = (threads..=64 * threads).contains(&columns).then_some(Kernel::Row);
            let split = (columns > 4096 && threads == Self::THREADS).then_some(Kernel::Split);
            for kernel in tiles.map(|lanes| Kernel::Tile { lanes }).chain(row).chain(split) {
                let subgroups = if let Kernel::Tile { .. } = kernel { Subgroups::Unused } else { abilities.subgroups };
                all.push(Self { kernel, threads, subgroups, ..chosen });
            }
        }
        all.push(Self { subgroups: Subgroups::Unused, ..chosen });
        all.extend([chosen.groups / 4, chosen.groups / 2, chosen.groups * 4].map(|groups| Self { groups, ..chosen }));
        let mut seen = std::collections::HashSet::new();
        all.retain(|variant| seen.insert(*variant));
        all
    }

    /// The threads that share a row.
    pub fn lanes(&self) -> usize {
        if let Kernel::Tile { lanes } = self.kernel { lanes } else { self.threads }
    }
}

impl fmt::Display for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kernel {
            Kernel::Tile { lanes } => write!(f, "tile/{lanes}")?,
            Kernel::Row => write!(f, "row")?,
            Kernel::Split => write!(f, "split")?,
            Kernel::Sparse => write!(f, "sparse")?,
            Kernel::Products { .. } => return write!(f, "plain products"),
        }
        write!(
            f,
            " {}x{}{}",
            self.groups,
            self.threads,
            if self.subgroups == Subgroups::Unused { "" } else { " subgroups" }
        )
    }
}
