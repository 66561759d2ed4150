//! Outputs that are links or open descriptors, and what an interrupted write leaves.
#![cfg(target_os = "linux")]

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Command, Stdio};

use crate::support::{Folder, expect};

const PREDICTIONS: &str = "prediction\n2.0\n4.0\n";

fn trained() -> Folder {
    let folder = Folder::new();
    folder.write("data.csv", "x,y\n1,2\n2,4\n");
    folder.run("train data.csv --target y -o model.json");
    folder
}

#[test]
fn a_redirected_descriptor_keeps_what_it_holds() {
    let folder = trained();
    let appending = |name| File::options().append(true).open(folder.path(name)).unwrap();
    symlink("/dev/stdout", folder.path("link")).unwrap();
    for output in ["/dev/stdout", "/dev/fd/1", "/proc/self/fd/1", "link"] {
        folder.write("log", "earlier\n");
        let mut command = folder.command(&format!("predict model.json data.csv -o {output}"));
        expect(command.stdout(appending("log")).output().unwrap(), 0);
        assert_eq!(folder.read("log"), format!("earlier\n{PREDICTIONS}"), "{output}");
    }

    let mut command = folder.command("train data.csv --target y -o /dev/stdout");
    expect(command.stdout(File::create(folder.path("log")).unwrap()).output().unwrap(), 0);
    assert!(folder.read("log").starts_with(&(folder.read("model.json") + "File ")));

    for arguments in ["predict model.json data.csv", "predict model.json data.csv -o /dev/stdout"] {
        let said = expect(folder.command(arguments).stdout(appending("data.csv")).output().unwrap(), 1).1;
        assert!(said.contains("is also an input") && folder.read("data.csv") == "x,y\n1,2\n2,4\n", "{said}");
    }
}

#[test]
fn a_link_stays_a_link_even_if_it_dangles() {
    let folder = trained();
    fs::create_dir(folder.path("runs")).unwrap();
    symlink("today.csv", folder.path("runs/latest")).unwrap();
    symlink("runs/latest", folder.path("out.csv")).unwrap();
    folder.run("predict model.json data.csv -o out.csv");
    assert!(folder.path("out.csv").is_symlink() && folder.path("runs/latest").is_symlink());
    assert_eq!(folder.read("runs/today.csv"), PREDICTIONS);

    symlink("new.json", folder.path("alias")).unwrap();
    folder.fails("train data.csv --target y -o new.json --history alias", 1, &["another output"]);
    symlink("loop", folder.path("loop")).unwrap();
    folder.fails("predict model.json data.csv -o loop", 1, &["cannot write loop", "symbolic links"]);
}

#[test]
fn permissions_are_respected() {
    let folder = trained();
    let mode = |name| fs::metadata(folder.path(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode("model.json"), mode("data.csv"));
    fs::set_permissions(folder.write("out.csv", "precious"), PermissionsExt::from_mode(0o444)).unwrap();
    folder.fails("predict model.json data.csv -o out.csv", 1, &["read-only"]);
    assert_eq!(folder.read("out.csv"), "precious");
    fs::set_permissions(folder.path("out.csv"), PermissionsExt::from_mode(0o640)).unwrap();
    folder.run("predict model.json data.csv -o out.csv");
    assert_eq!((mode("out.csv"), folder.read("out.csv").as_str()), (0o640, PREDICTIONS));
}

#[test]
fn a_signal_leaves_no_temporary_file() {
    let folder = trained();
    folder.write("out.csv", "precious");
    let count = || fs::read_dir(folder.path("")).unwrap().count();
    let before = count();
    for signal in ["INT", "TERM", "KILL"] {
        let mut child = folder.command("predict model.json - -o out.csv").stdin(Stdio::piped()).spawn().unwrap();
        // A pipe holds far less than this, so by the end the command has opened its output and is reading.
        child.stdin.as_mut().unwrap().write_all(format!("x\n{}", "1\n".repeat(1 << 20)).as_bytes()).unwrap();
        Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]).status().unwrap();
        // A shell starts its background jobs with Ctrl-C ignored.
        child.kill().unwrap();
        child.wait().unwrap();
        assert_eq!((count(), folder.read("out.csv").as_str()), (before, "precious"), "{signal}");
    }
}
