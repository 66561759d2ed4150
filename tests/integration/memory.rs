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

/// Runs a command that may not allocate more than 400 MB, which is less than one number for each index would take.
fn run_in_little_memory(folder: &Folder, arguments: &str) -> (String, String) {
    let script = format!("ulimit -d 400000; exec {} {arguments} --threads 2", env!("CARGO_BIN_EXE_downslope"));
    expect(Command::new("sh").args(["-c", &script]).current_dir(folder.path("")).output().unwrap(), 0)
}

#[test]
fn one_huge_index_costs_what_a_small_one_does() {
    let folder = Folder::new();
    for (name, last) in [("near", 101), ("far", 60_000_000)] {
        let line = |row: usize| format!("{} {}:1 {last}:{}\n", row % 100, 1 + row % 100, row % 7);
        folder.write(name, String::from_iter((0..500).map(line)));
    }
    let run = |arguments: &str| run_in_little_memory(&folder, arguments).0;
    let train =
        |name: &str, flags: &str| run(&format!("train {name} --loss multinomial --l2 0.01 --device cpu {flags}"));
    let coefficients = |name: &str, flags: &str| {
        let fit: serde_json::Value = serde_json::from_str(&train(name, &format!("--json {flags}"))).unwrap();
        fit["coefficients"].to_string().replace("\"60000000\"", "\"101\"")
    };
    assert_eq!(coefficients("far", "-o far.json"), coefficients("near", "-o near.json"));
    assert_eq!(coefficients("far", "--max-memory 1K"), coefficients("near", "--max-memory 1K"));
    assert_eq!(run("predict far.json far"), run("predict near.json near"));
    assert_eq!(run("eval far.json far --json"), run("eval near.json near --json"));
    let summary = train("far", "--plot fit.svg --history j.csv --holdout 0.1");
    assert!(summary.contains("from 60000000 features") && summary.contains("59999899 that never occur"), "{summary}");

    folder.write("twins", "1 1:1 60000000:1\n2 1:2 60000000:2\n4 1:3 60000000:3\n5 1:5 60000000:5\n");
    let said = run_in_little_memory(&folder, "train twins").1;
    assert!(said.contains("\"1\", \"60000000\" are collinear"), "{said}");
}

#[test]
fn fifty_folds_do_not_hold_fifty_gram_matrices() {
    let folder = Folder::new();
    ndarray_npy::write_npy(folder.path("data.npy"), &crate::support::normal(1, 1500, 701)).unwrap();
    let printed =
        run_in_little_memory(&folder, "train data.npy --target c701 --cv 50 --l2 0.1,1 --device cpu --json").0;
    assert_eq!(serde_json::from_str::<serde_json::Value>(&printed).unwrap()["cv"]["folds"], 50);
}
