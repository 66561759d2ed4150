//! The memory that the command allows itself, and the memory that it takes.
#![cfg(target_os = "linux")]

use std::process::Command;

use crate::support::{Folder, expect};

/// In a mount namespace of its own, the command is shown a cgroup hierarchy that lies in a temporary folder.
#[test]
fn the_memory_limit_of_a_nested_cgroup_is_respected() {
    let folder = Folder::new();
    std::fs::create_dir_all(folder.path("groups/job/step")).unwrap();
    for (group, limit) in [("groups", "max"), ("groups/job", "12582912"), ("groups/job/step", "max")] {
        folder.write(&format!("{group}/memory.max"), limit);
        folder.write(&format!("{group}/memory.current"), "12000000");
        folder.write(&format!("{group}/memory.stat"), "anon 4194304\nfile 7805696\n");
    }
    folder.write("cgroup", "0::/job/step\n");
    folder.write("mountinfo", format!("30 20 0:25 / {} rw - cgroup2 cgroup2 rw\n", folder.path("groups").display()));
    folder.write("data.csv", format!("x,y\n{}", "1,2\n2,4\n".repeat(500_000)));

    let in_namespace = |command: &str| {
        let mounts = "mount --bind cgroup /proc/$$/cgroup && mount --bind mountinfo /proc/$$/mountinfo";
        let script = format!("{mounts} && exec {command}");
        Command::new("unshare").args(["-rm", "sh", "-c", &script]).current_dir(folder.path("")).output()
    };
    if !in_namespace("true").is_ok_and(|output| output.status.success()) {
        eprintln!("skipped: this system does not let a user make a mount namespace");
        return;
    }
    let train = format!("{} train data.csv --target y", env!("CARGO_BIN_EXE_downslope"));
    let said = expect(in_namespace(&train).unwrap(), 0).1;
    assert!(said.contains("to stay within 8 MiB"), "{said}");
}
