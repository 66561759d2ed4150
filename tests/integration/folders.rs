//! Folders of files, and the columns that their names hold. Those of Parquet are in the Python tests.

use serde_json::json;

use crate::support::Folder;

fn with_files(files: &[(&str, &str)]) -> Folder {
    let folder = Folder::new();
    for (name, content) in files {
        std::fs::create_dir_all(folder.path(name).parent().unwrap()).unwrap();
        folder.write(name, content);
    }
    folder
}

#[test]
fn partition_keys_are_columns() {
    let folder = with_files(&[
        ("run=7/city=Oslo/part.2.csv", "x,y\n0,0\n"),
        ("run=7/city=Oslo/part.10.csv", "x,y\n1,2\n"),
        ("run=7/city=Oslo/.part.2.csv.crc", "checksum"),
        ("run=7/city=S%C3%A3o%20Paulo/part.0.csv", "y,x\n8,0\n10,1\n"),
        ("run=7/city=__HIVE_DEFAULT_PARTITION__/part.0.csv", "x,y\n5,5\n"),
        ("run=7/_SUCCESS", ""),
    ]);
    let fit = folder.json("train run=7 --target y -o model.json");
    assert_eq!((&fit["rows_dropped"], &fit["coefficients"]), (&json!(1), &json!({"x": 2.0, "city=São Paulo": 8.0})));
    assert_eq!(folder.run("predict model.json run=7/city=Oslo --keep city").0, "city,prediction\nOslo,0.0\nOslo,2.0\n");

    let files = "run=7/city=Oslo/part.2.csv run=7/city=S%C3%A3o%20Paulo/part.0.csv";
    assert_eq!(
        folder.json(&format!("train {files} --target y --features city"))["coefficients"]["city=São Paulo"],
        9.0
    );
    folder.fails("predict model.json run=7 -o run=7/city=Oslo/part.2.csv", 1, &["inside the input folder"]);
}

#[test]
fn folders_that_are_no_table_are_refused() {
    let folder =
        with_files(&[("empty/_SUCCESS", ""), ("delta/_delta_log/0.json", "{}"), ("delta/a.csv", "x,y\n1,2\n")]);
    folder.fails("train empty --target y", 1, &["no data files"]);
    folder.fails("train delta --target y", 1, &["Delta Lake"]);
}
