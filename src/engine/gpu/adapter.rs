//! Finding the GPUs of this machine.

use std::sync::OnceLock;

use serde::Serialize;

use super::fork::{drivers_were_inherited, skip_exit_handlers_in_children};

/// The PCI number of this vendor.
const NVIDIA: u32 = 0x10de;

/// A GPU, or a program that stands in for one.
#[derive(Clone, Debug, Serialize)]
pub struct Adapter {
    /// The `N` of `gpu:N`.
    pub index: usize,
    /// The name that its driver gives.
    pub name: String,
    /// What it is.
    pub kind: AdapterKind,
    /// Vulkan, Metal or DirectX 12.
    pub backend: String,
    /// The driver and its version.
    pub driver: String,
}

/// Kinds of adapter, the most promising first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum AdapterKind {
    /// A card with its own memory.
    Discrete,
    /// A GPU that shares the CPU's memory, or one whose driver does not say.
    Integrated,
    /// The CPU imitating a GPU, as lavapipe does. It gives right answers, slowly.
    Software,
}

impl Adapter {
    /// Its name, with a warning if it is not hardware.
    pub fn label(&self) -> String {
        match self.kind {
            AdapterKind::Software => format!("{} (software, not a real GPU)", self.name),
            _ => self.name.clone(),
        }
    }
}

/// The adapters of this machine, best first. The first call loads their drivers.
///
/// A process forked after that call sees none, because drivers do not survive a fork.
pub fn adapters() -> Vec<Adapter> {
    handles().iter().map(|(adapter, _)| adapter.clone()).collect()
}

pub(super) fn handles() -> &'static [(Adapter, wgpu::Adapter)] {
    static FOUND: OnceLock<Vec<(Adapter, wgpu::Adapter)>> = OnceLock::new();
    if drivers_were_inherited() { &[] } else { FOUND.get_or_init(enumerate) }
}

/// Why [`adapters`] is empty.
pub(crate) fn why_none() -> &'static str {
    match drivers_were_inherited() {
        true => "a GPU cannot be used after a fork from a process that used one; start workers with spawn",
        false => "no GPU adapter was found",
    }
}

fn enumerate() -> Vec<(Adapter, wgpu::Adapter)> {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle_from_env();
    // Without a threshold, some drivers page an oversized X through the bus instead of failing.
    descriptor.memory_budget_thresholds.for_resource_creation = Some(95);
    let backends = descriptor.backends;
    let mut found = pollster::block_on(wgpu::Instance::new(descriptor).enumerate_adapters(backends));
    if found.iter().any(|handle| handle.get_info().vendor == NVIDIA) {
        skip_exit_handlers_in_children();
    }

    let kind = |handle: &wgpu::Adapter| match handle.get_info().device_type {
        wgpu::DeviceType::DiscreteGpu => AdapterKind::Discrete,
        wgpu::DeviceType::Cpu => AdapterKind::Software,
        _ => AdapterKind::Integrated,
    };
    found.sort_by_key(kind);
    let describe = |(index, handle): (usize, wgpu::Adapter)| {
        let info = handle.get_info();
        let driver = format!("{} {}", info.driver, info.driver_info).trim().to_owned();
        let backend = format!("{:?}", info.backend);
        (Adapter { index, name: info.name, kind: kind(&handle), backend, driver }, handle)
    };
    found.into_iter().enumerate().map(describe).collect()
}
