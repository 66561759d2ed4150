//! Missing values: what marks them, and how many rows they may cost.

use ndarray::{Array2, array};
use ndarray_npy::write_npy;
use serde_json::json;

use crate::support::{Folder, normal};

#[test]
fn many_columns_together_may_not_cost_a_quarter_of_the_rows() {
    // Each column is missing in one row of 50, so that the first 12 cost 24% of the rows and the first 13 cost 26%.
    let (folder, values) = (Folder::new(), normal(1, 500, 41));
    let cell =
        |row: usize, j: usize| if j == row % 50 && j < 40 { String::new() } else { values[(row, j)].to_string() };
    let line = |row| Vec::from_iter((0..41).map(|j| cell(row, j))).join(",") + "\n";
    folder.write("data.csv", String::from_iter((0..500).map(line)));
    let train = "train data.csv --target c41";
    folder.fails(train, 1, &["400 of its 500 rows", "10 in \"c1\"", "--missing fill"]);
    assert_eq!(folder.json(&format!("{train} --missing drop"))["rows"], 100);
    assert_eq!(folder.json(&format!("{train} --missing fill"))["rows"], 500);
    let first = |count: usize| Vec::from_iter((1..=count).map(|j| format!("c{j}"))).join(",");
    assert_eq!(folder.json(&format!("{train} --features {}", first(12)))["rows"], 380);
    folder.fails(&format!("{train} --features {}", first(13)), 1, &["130 of its 500 rows"]);
}

#[test]
fn a_marker_matches_a_number_however_it_is_stored_or_spelt() {
    let folder = Folder::new();
    let table: Array2<f32> = array![[1.0, 2.0], [2.0, 4.0], [-999.9, 5.0], [3.0, 6.0], [5.0, 10.0]];
    write_npy(folder.path("single.npy"), &table).unwrap();
    write_npy(folder.path("widened.npy"), &table.mapv(f64::from)).unwrap();
    write_npy(folder.path("x.npy"), &array![0.5, 1.0, 7.0, 1.5, 2.5]).unwrap();
    write_npy(folder.path("y.npy"), &table.column(0)).unwrap();
    folder.write("padded.csv", "1,2\n2,4\n-999.90,5\n3,6\n5,10\n");
    folder.write("exponent.csv", "1,2\n2,4\n-9.999e+02,5\n3,6\n5,10\n");
    folder.write("commas.csv", "1;2\n2;4\n-999,9;5\n3;6\n5;10\n");
    let tables = ["single.npy", "widened.npy", "padded.csv", "exponent.csv", "commas.csv"];
    for data in tables.map(|name| format!("{name} --target c2")).into_iter().chain(["x.npy --target-file y.npy".into()])
    {
        let fit = folder.json(&format!("train {data} --missing-values -999.9 -o model.json"));
        assert_eq!((&fit["rows_dropped"], &fit["coefficients"]), (&json!(1), &json!({"c1": 2.0})), "{data}");
        assert_eq!(folder.json(&format!("eval model.json {data}"))["rows"], 4, "{data}");
    }
    folder.write("near.csv", "x,on,y\n100000000,false,1\n1,true,2\n2,false,3\n");
    assert_eq!(folder.json("train near.csv --target y --missing-values 99999999,0")["rows"], 3);
}
