//! The command line: its outputs, its exit status, and the files that it must not harm.

use std::process::Stdio;

use crate::support::{Folder, PENGUINS, expect, gpu};

const TRAIN: &str = "train penguins.csv --target body_mass_g";

#[test]
fn the_transcripts_of_the_guide_are_true() {
    let folder = Folder::new();
    std::fs::create_dir(folder.path("guide.in")).unwrap();
    folder.write("guide.in/penguins.csv", PENGUINS);
    let guide = folder.write("guide.md", include_str!("../../docs/guide.md"));
    trycmd::TestCases::new()
        .register_bin("downslope", std::path::Path::new(env!("CARGO_BIN_EXE_downslope")))
        .case(guide);
}

#[test]
fn json_has_the_documented_fields() {
    let fit = Folder::new().json(&format!("{TRAIN} --holdout 0.25"));
    for pointer in [
        "/intercept",
        "/coefficients/sex=male",
        "/objective",
        "/iterations",
        "/passes",
        "/gpu_passes",
        "/metrics/rmse",
        "/seconds/read",
        "/seconds/fit",
        "/seconds/upload",
        "/seconds/gpu",
        "/holdout/metrics/r2",
    ] {
        assert!(fit.pointer(pointer).is_some_and(|value| value.is_number()), "{pointer} in {fit}");
    }
    assert!(fit["converged"] == true && fit["stop"] == "optimum" && fit["device"]["kind"] == "cpu");
    assert!(fit["rows"] == 250 && fit["holdout"]["rows"] == 83 && fit["rows_dropped"] == 11);
}

#[test]
fn held_out_rows_follow_the_seed() {
    let folder = Folder::new();
    let held_out = |seed| folder.json(&format!("{TRAIN} --holdout 0.3 --seed {seed}"))["holdout"].clone();
    assert!(held_out(1) == held_out(1) && held_out(1) != held_out(2));
}

#[test]
fn exit_status() {
    let folder = Folder::new();
    assert_eq!(folder.run(&format!("{TRAIN} --solver gd --max-iter 3 --quiet")), Default::default());
    folder.fails(&format!("{TRAIN} --learning-rate -0.1"), 2, &["--learning-rate must be a number above 0, not -0.1"]);
    folder.fails(&format!("{TRAIN} --holdout 1.5"), 2, &["--holdout"]);
    folder.fails(&format!("{TRAIN} --device tpu"), 2, &["auto, gpu, gpu:N, gpu:all, cpu or reference"]);
    folder.fails("train penguins.csv", 2, &["--target"]);
    folder.fails(&format!("{TRAIN} --learning-rate 1e-9"), 3, &["did not converge", "--solver auto"]);
}

#[test]
fn divergence_writes_the_history_and_the_plot_but_no_model() {
    let folder = Folder::new();
    folder.write("model.json", "precious");
    folder.fails(
        &format!("{TRAIN} --learning-rate 1 -o model.json --history j.csv --plot j.svg"),
        3,
        &["diverged at iteration 1", "works"],
    );
    assert!(
        folder.read("model.json") == "precious"
            && folder.read("j.csv").lines().count() == 3
            && folder.read("j.svg").contains("<polyline")
    );
}

#[test]
fn the_history_has_a_line_for_each_iteration() {
    let folder = Folder::new();
    folder.write("line.csv", "x,y\n-1,-2\n1,2\n");
    folder.run("train line.csv --target y --learning-rate 0.5 --max-iter 2 --history j.csv");
    assert_eq!(
        folder.read("j.csv"),
        "iteration,objective,gradient_norm,x,intercept\n0,2.0,2.0,0.0,0.0\n1,0.5,1.0,1.0,0.0\n2,0.125,0.5,1.5,0.0\n"
    );
    folder.run("train line.csv --target y --learning-rate 0.5,0.25 --max-iter 2 --history j.csv");
    assert!(folder.read("j.csv").starts_with("learning_rate,iteration") && folder.read("j.csv").contains("\n0.25,2,"));
}

#[test]
fn hostile_names_stay_text() {
    let folder = Folder::new();
    folder.write("data.csv", "<script>&,=cmd(),\u{1b}[2J,y\n1,0,0,1\n0,1,0,2\n0,0,1,3\n1,1,1,5\n0,0,0,0\n");
    let (printed, _) = folder.run("train data.csv --target y --plot fit.svg --history j.csv");
    let svg = folder.read("fit.svg");
    assert!(svg.contains("&lt;script&gt;&amp;") && !svg.contains("<script") && !svg.contains('\u{1b}'));
    assert!(printed.contains("\\u{1b}[2J") && !printed.contains('\u{1b}'));
    assert!(folder.read("j.csv").contains(",'=cmd(),"));
}

#[test]
fn degenerate_fits_can_be_plotted() {
    let folder = Folder::new();
    for text in
        ["x,y\n1,0\n", "x,y\n1,5\n2,5\n", "x,y\n1,1e-200\n2,3e-200\n3,4e-200\n", "x,y\n1,1e140\n2,-3e140\n3,4e140\n"]
    {
        folder.write("data.csv", text);
        folder.run("train data.csv --target y --plot fit.svg");
        assert!(folder.read("fit.svg").contains("Largest coefficients"));
    }
}

#[test]
fn no_output_replaces_an_input() {
    let folder = Folder::new();
    folder.run(&format!("{TRAIN} -o model.json"));
    for arguments in [
        &format!("{TRAIN} -o ./penguins.csv"),
        &format!("{TRAIN} -o a --history a"),
        "predict model.json penguins.csv -o model.json",
    ] {
        folder.fails(arguments, 1, &["is also an input or another output"]);
    }
    folder.fails(&format!("{TRAIN} -o absent/model.json"), 1, &["cannot write absent/model.json"]);
    assert_eq!(folder.read("penguins.csv"), PENGUINS);
}

#[test]
#[cfg(target_os = "linux")]
fn a_write_that_fails_or_is_killed_leaves_the_old_model() {
    let folder = Folder::new();
    folder.fails(&format!("{TRAIN} -o /dev/full"), 1, &["No space left"]);
    // Past a limit on file sizes the process is killed, or gets an error if it ignores the signal.
    for (trap, status) in [("", None), ("trap '' XFSZ;", Some(1))] {
        folder.write("model.json", "precious");
        let script =
            format!("{trap} ulimit -c 0; ulimit -f 1; exec {} {TRAIN} -o model.json", env!("CARGO_BIN_EXE_downslope"));
        let output =
            std::process::Command::new("sh").args(["-c", &script]).current_dir(folder.path("")).output().unwrap();
        assert_eq!((output.status.code(), folder.read("model.json").as_str()), (status, "precious"));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn ctrl_c_saves_progress_beside_the_model() {
    let folder = Folder::new();
    folder.write("model.json", "precious");
    let mut command =
        folder.command(&format!("{TRAIN} --learning-rate 1e-9 --tol 0 --max-iter 2000000000 -o model.json"));
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let catches_interrupts = || {
        let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
        status
            .lines()
            .filter_map(|line| line.strip_prefix("SigCgt:\t"))
            .any(|mask| u64::from_str_radix(mask, 16).unwrap() & 2 != 0)
    };
    while !catches_interrupts() {
        std::thread::yield_now();
    }
    std::process::Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap();
    assert!(expect(child.wait_with_output().unwrap(), 130).1.contains("--init model.interrupted.json"));
    assert_eq!(folder.read("model.json"), "precious");
    assert_eq!(folder.json(&format!("{TRAIN} --init model.interrupted.json"))["converged"], true);
}

#[test]
fn a_closed_pipe_is_quiet() {
    let folder = Folder::new();
    folder.run(&format!("{TRAIN} -o model.json"));
    for arguments in ["predict model.json penguins.csv -q", &format!("{TRAIN} -q --json"), "completions bash"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(expect(folder.command(arguments).stdout(writer).output().unwrap(), 0).1, "");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn without_a_driver_only_an_explicit_gpu_fails() {
    let folder = Folder::new();
    let run = |arguments: &str, status| {
        let hidden = [("VK_DRIVER_FILES", "/nonexistent"), ("VK_ICD_FILENAMES", "/nonexistent")];
        expect(folder.command(arguments).envs(hidden).output().unwrap(), status)
    };
    assert!(run(TRAIN, 0).0.contains("Device   CPU"));
    assert!(run("devices", 0).0.contains("no hardware GPU was found"));
    assert!(run(&format!("{TRAIN} --device gpu"), 1).1.contains("no GPU adapter was found"));
}

#[test]
fn verify_and_bench_run_on_every_engine() {
    let (folder, has_gpu) = (Folder::new(), gpu().is_some());
    let checks = folder.json("verify penguins.csv --target body_mass_g");
    assert_eq!(
        checks.as_array().unwrap().iter().filter(|check| check["passed"] == true).count(),
        1 + usize::from(has_gpu)
    );

    let device = if has_gpu { "gpu" } else { "cpu" };
    let results = folder.json(&format!("bench --size 1 --columns 24 --classes 6 --device {device}"));
    let on_file = folder.json(&format!("bench penguins.csv --target species --device {device}"));
    let names = |results: &serde_json::Value| {
        Vec::from_iter(results["jobs"].as_array().unwrap().iter().map(|job| job["job"].to_string()))
    };
    assert_eq!(
        names(&results).join(" ") + &names(&on_file).join(" "),
        r#""gram" "squared" "logistic""gram" "multinomial""#
    );
    for (timed, outputs) in [(&results["classes"][0], 6), (&on_file["shapes"][0], 3)] {
        assert!(timed["outputs"] == outputs && timed["speed_up"].is_number() == has_gpu);
    }
    let shape = &results["shapes"][0];
    assert_eq!(shape["gpu"].as_array().unwrap().len(), usize::from(has_gpu));
    assert!(shape["cpu"]["bytes_per_second"].as_f64().unwrap() > 0.0 && shape["cpu"]["error"].as_f64().unwrap() < 1e-5);
}
