//! A row that holds the totals of others changes no fit, and no row of data is taken for one.

use downslope::io::{ReadOptions, Selection, TrainingData};
use serde_json::{Value, json};

use crate::support::{Folder, normal};

const HEADER: &str = "shop,price,sales\n";

/// Prices and sales with a slope near -5.
fn shops(seed: u64, count: usize) -> Vec<[f64; 2]> {
    let draws = normal(seed, count, 2);
    draws.rows().into_iter().map(|row| [10.0 + 2.0 * row[0], 70.0 - 10.0 * row[0] + row[1]]).collect()
}

fn lines(rows: &[[f64; 2]]) -> String {
    rows.iter().map(|[price, sales]| format!("a shop,{price:.2},{sales:.2}\n")).collect()
}

/// The sums of the unrounded values, to so many decimals.
fn total(rows: &[[f64; 2]], decimals: i32) -> String {
    let scale = 10_f64.powi(decimals);
    let [price, sales] = [0, 1].map(|j| (rows.iter().map(|row| row[j]).sum::<f64>() * scale).round() / scale);
    format!("Total,{price},{sales}\n")
}

/// Fits files with these rows below the header.
fn fit(files: &[String], flags: &str) -> Value {
    let folder = Folder::new();
    let mut names = String::new();
    for (index, rows) in files.iter().enumerate() {
        folder.write(&format!("{index}.csv"), format!("{HEADER}{rows}"));
        names += &format!("{index}.csv ");
    }
    let fit = folder.json(&format!("train {names} --target sales --ignore shop {flags}"));
    json!([fit["rows"], fit["rows_dropped"], fit["intercept"], fit["coefficients"]])
}

#[test]
fn totals_are_left_out_wherever_and_however_they_are_written() {
    let rows = shops(1, 40);
    let (all, (first, second)) = (lines(&rows), rows.split_at(25));
    let clean = fit(std::slice::from_ref(&all), "");
    assert!((clean[3]["price"].as_f64().unwrap() + 5.0).abs() < 0.2);
    let grouped: String = rows.chunks(13).map(|group| lines(group) + &total(group, 2)).collect();
    let sales: f64 = rows.iter().map(|row| row[1]).sum();
    let cases = [
        ("to the cent", vec![all.clone() + &total(&rows, 2)]),
        ("rounded", vec![all.clone() + &total(&rows, 0)]),
        ("rounded to tens", vec![all.clone() + &total(&rows, -1)]),
        ("between empty rows", vec![format!("{all},,\n{},,\n", total(&rows, 1))]),
        ("beside a mean", vec![format!("{all}Total,10.1,{sales:.2}\n")]),
        ("beside an empty cell", vec![format!("{all}Total,,{sales:.2}\n")]),
        ("at the top", vec![total(&rows, 1) + &all]),
        ("in each file", vec![lines(first) + &total(first, 2), lines(second) + &total(second, 0)]),
        ("in the last file", vec![lines(first), lines(second) + &total(&rows, 2)]),
        ("after each group", vec![grouped.clone()]),
        ("after each group and at the end", vec![grouped + &total(&rows, 2)]),
    ];
    for (name, files) in cases {
        assert_eq!(fit(&files, ""), clean, "{name}");
    }
    assert_eq!(fit(&[all + &total(&rows, 2)], "--keep-totals")[0], 41);
    let round_numbers = "a,1,50\nb,2,40\nc,3,30\nd,4,20\ne,5,10\nall,15,150\n";
    assert_eq!(fit(&[round_numbers.into()], "")[3], json!({"price": -10.0}));
}

#[test]
fn a_total_includes_the_rows_that_have_a_missing_value() {
    let rows = shops(2, 30);
    let with_missing = format!("a shop,,{:.2}\n{}", rows[0][1], lines(&rows[1..]));
    let totals = total(&[&[[0.0, rows[0][1]]], &rows[1..]].concat(), 2);
    for flags in ["", "--missing fill"] {
        assert_eq!(fit(&[with_missing.clone() + &totals], flags), fit(std::slice::from_ref(&with_missing), flags));
    }
}

#[test]
fn a_label_in_place_of_a_number_or_a_date_marks_a_total() {
    let folder = Folder::new();
    let texts = [
        "x,y\n1,2\n2,4\n3,6\nTotal,12\n",
        "x,y\n2024-01-01,2\nJanuary subtotal,2\n2024-01-02,4\n2024-01-03,6\nGrand total:,99\n",
    ];
    for text in texts {
        folder.write("data.csv", text);
        let fit = folder.json("train data.csv --target y --missing fill -o model.json");
        assert_eq!((&fit["rows"], &fit["coefficients"]), (&json!(3), &json!({"x": 2.0})));
        assert_eq!(folder.run("predict model.json data.csv").0.lines().count(), text.lines().count());
        folder.fails("train data.csv --target y --keep-totals", 1, &["otal"]);
    }
}

#[test]
fn totals_are_found_in_a_file_of_many_blocks_and_by_eval() {
    let (folder, rows) = (Folder::new(), shops(3, 150_000));
    folder.write("clean.csv", format!("{HEADER}{}", lines(&rows)));
    folder.write("last.csv", format!("{HEADER}{}{}", lines(&rows), total(&rows, 0)));
    folder.write("first.csv", format!("{HEADER}{}{}", total(&rows, 0), lines(&rows)));
    let fit = folder.json("train last.csv --target sales --ignore shop -o model.json");
    assert!(fit["rows"] == 150_000 && (fit["coefficients"]["price"].as_f64().unwrap() + 5.0).abs() < 0.01);
    assert_eq!(folder.json("eval model.json last.csv"), folder.json("eval model.json clean.csv"));
    assert_eq!(folder.run("predict model.json last.csv").0.lines().count(), 150_002);
    folder.fails("train first.csv --target sales --ignore shop", 1, &["first row of first.csv", "--keep-totals"]);
}

#[test]
fn ordinary_rows_are_not_taken_for_totals() {
    let folder = Folder::new();
    let rows_read = |rows: &[Vec<f64>]| {
        let line = |row: &Vec<f64>| Vec::from_iter(row.iter().map(f64::to_string)).join(",") + "\n";
        let path = folder.write("data.csv", String::from_iter(rows.iter().map(line)));
        let mut options = ReadOptions::default();
        options.header = Some(false);
        TrainingData::read(&[path], &options, &Selection::target("c1")).unwrap().dataset().unwrap().rows()
    };
    let doubling = Vec::from_iter((0..20).map(|k| vec![f64::from(3 << k), f64::from(1 << k)]));
    let doses = [100.0, 200.0, 300.0, 400.0, 1000.0].map(|dose: f64| vec![dose.sqrt().round(), dose]);
    assert_eq!((rows_read(&doubling), rows_read(&doses)), (20, 5));

    let shapes: [fn(f64) -> f64; 4] = [
        |draw| (100.0 * draw).round() / 100.0,
        |draw| draw.round(),
        |draw| draw.exp().floor(),
        |draw| (100.0 * (2.0 * draw).exp()).round(),
    ];
    for seed in 0..400 {
        let (count, shape) = (5 + seed as usize % 40, shapes[seed as usize / 100]);
        let draws = normal(seed, count, 2 + seed as usize % 7).mapv(shape);
        let mut rows = Vec::from_iter(draws.rows().into_iter().map(|row| row.to_vec()));
        if seed % 2 == 0 {
            rows.sort_by(|a, b| a[0].total_cmp(&b[0]));
        }
        assert_eq!(rows_read(&rows), count, "seed {seed}: {rows:?}");
    }
}
