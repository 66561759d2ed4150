//! The model file, and using a model on raw files.

use approx::assert_abs_diff_eq;
use downslope::{Device, Model, Trainer};

use crate::support::{Folder, PENGUINS, Problem};

fn trained() -> Folder {
    let folder = Folder::new();
    folder.run("train penguins.csv --target body_mass_g -o model.json");
    folder
}

fn predictions(printed: &str) -> Vec<Option<f64>> {
    printed.lines().skip(1).map(|line| line.rsplit(',').next().unwrap().parse().ok()).collect()
}

/// Every release must open this file, and predict the same from it. It is never rewritten.
#[test]
fn a_model_of_format_version_1_still_opens() {
    let folder = Folder::new();
    folder.write("old.json", include_str!("../models/version-1.json"));
    folder.write(
        "new.csv",
        "area,sold,region\n100,11/01/1970,north\n50,1970-01-01,west\n-,1970-01-01,-\n10,1970-01-01,mars\n",
    );
    assert_eq!(
        predictions(&folder.run("predict old.json new.csv").0),
        [Some(235.0), Some(110.0), Some(162.0), Some(34.0)]
    );
}

/// The same holds for these.
#[test]
fn models_of_format_version_2_still_open() {
    let folder = Folder::new();
    folder.write("classes.json", include_str!("../models/version-2.json"));
    folder.write("exposure.json", include_str!("../models/version-2-exposure.json"));
    folder.write("new.csv", "height,soil,years\n0,clay,1\n3,clay,2\n0,sand,1\n");
    let printed = folder.run("predict classes.json new.csv").0;
    assert_eq!(Vec::from_iter(printed.lines().skip(1).map(|line| &line[..3])), ["elm", "oak", "ash"]);
    assert!(printed.contains("elm,0.24472847105"), "{printed}");
    let cost = predictions(&folder.run("predict exposure.json new.csv").0)[1].unwrap();
    assert_abs_diff_eq!(cost, 2.0 * 3.0_f64.exp(), epsilon = 1e-12);
    folder.write("sparse.json", include_str!("../models/version-2-sparse.json"));
    folder.write("new.txt", "0 1:1 7:4 1000:2\n");
    assert_eq!(predictions(&folder.run("predict sparse.json new.txt").0), [Some(-3.5)]);
}

/// And for this one.
#[test]
fn a_model_of_format_version_3_still_opens() {
    let folder = Folder::new();
    folder.write("old.json", include_str!("../models/version-3.json"));
    folder.write("new.csv", "start,wait\n06:00,30\n6:00 PM,0\n");
    assert_eq!(predictions(&folder.run("predict old.json new.csv").0), [Some(18.0), Some(7.0)]);
}

#[test]
fn saving_keeps_every_bit() {
    let (folder, model) = (Folder::new(), Problem::new(50, 20).fit(&Trainer::new(), Device::Cpu).model);
    model.save(folder.path("model.json")).unwrap();
    assert_eq!(Model::load(folder.path("model.json")).unwrap(), model);
}

#[test]
fn other_files_are_not_taken_for_models() {
    let folder = trained();
    folder.write("later.json", folder.read("model.json").replace("\"version\": 3", "\"version\": 99"));
    folder.write("cut.json", &folder.read("model.json")[..400]);
    folder.fails("predict later.json penguins.csv", 1, &["version 99", "upgrade"]);
    folder.fails("predict cut.json penguins.csv", 1, &["cut.json is not a downslope model"]);
    folder.fails("predict penguins.csv model.json", 1, &["penguins.csv is not a downslope model"]);
}

#[test]
fn there_is_a_line_for_each_row_and_eval_agrees_with_train() {
    let folder = trained();
    let (printed, said) = folder.run("predict model.json penguins.csv");
    let complete = PENGUINS.lines().skip(1).map(|line| !line.contains("NA"));
    assert!(predictions(&printed).iter().map(Option::is_some).eq(complete) && said.contains("11 in \"sex\" (NA)"));

    let (fitted, measured) =
        (folder.json("train penguins.csv --target body_mass_g"), folder.json("eval model.json penguins.csv"));
    assert_eq!((&measured["rows"], &measured["rows_dropped"]), (&fitted["rows"], &fitted["rows_dropped"]));
    for metric in ["rmse", "r2"] {
        assert_abs_diff_eq!(
            measured["metrics"][metric].as_f64().unwrap(),
            fitted["metrics"][metric].as_f64().unwrap(),
            epsilon = 1e-9
        );
    }
}

#[test]
fn columns_are_matched_by_name() {
    let folder = trained();
    let rewrite = |change: &dyn Fn(Vec<&str>) -> Vec<&str>| {
        PENGUINS.lines().map(|line| change(line.split(',').collect()).join(",") + "\n").collect::<String>()
    };
    folder.write(
        "reversed.csv",
        rewrite(&|cells| cells.into_iter().rev().chain(["extra"]).collect()).replace("island", " ISLAND "),
    );
    folder.write("short.csv", rewrite(&|cells| cells[1..].to_vec()));
    assert_eq!(folder.run("predict model.json reversed.csv").0, folder.run("predict model.json penguins.csv").0);
    folder.fails("predict model.json short.csv", 1, &["no column \"species\""]);
}

#[test]
fn an_unseen_level_gets_the_average_effect() {
    let folder = Folder::new();
    folder.write("old.csv", "g,y\na,1\na,1\na,1\nb,5\n");
    folder.write("new.csv", "g\nb\nc\nd\n");
    folder.run("train old.csv --target y -o model.json");
    let (printed, said) = folder.run("predict model.json new.csv");
    assert_eq!(predictions(&printed), [Some(5.0), Some(2.0), Some(2.0)]);
    assert!(said.contains("2 of 3 rows"), "{said}");
    folder.fails("predict model.json new.csv --unseen error", 1, &["\"g\"", "\"c\""]);
}

#[test]
fn levels_and_labels_in_another_spelling_are_matched() {
    let folder = Folder::new();
    folder.write("old.csv", "g,on,y\nred,True,lo\nred,False,lo\nblue,True,hi\nblue,False,hi\nblue,True,lo\n");
    folder.write("new.csv", "g,on,y\nRed.,1,lo.\nRED,0,lo.\nblue,true,hi.\nBlue,FALSE,Hi\nblue,TRUE,lo.\n");
    folder.run("train old.csv --target y --categorical on --l2 0.01 -o model.json");
    assert_eq!(folder.run("predict model.json new.csv").0, folder.run("predict model.json old.csv").0);
    assert_eq!(folder.json("eval model.json new.csv"), folder.json("eval model.json old.csv"));
    let said = folder.run("eval model.json new.csv").1;
    assert!(said.contains("\"lo.\"") && said.contains("\"Red.\""), "{said}");
    folder.fails("predict model.json new.csv --unseen error", 1, &["\"Red.\""]);
}

#[test]
fn eval_refuses_renamed_classes_but_counts_a_new_one_as_wrong() {
    let folder = Folder::new();
    folder.write("old.csv", "x,y\n1,lo\n2,lo\n3,hi\n4,hi\n");
    folder.run("train old.csv --target y --l2 0.01 -o model.json");
    for (rows, example) in [("1,0\n4,1\n", "\"0\""), ("1,lo\n4,high\n", "\"high\"")] {
        folder.write("new.csv", format!("x,y\n{rows}"));
        folder.fails("eval model.json new.csv", 1, &[example, "[\"hi\", \"lo\"]"]);
    }
    folder.write("new.csv", "x,y\n1,lo\n4,hi\n2,mid\n3,mid\n");
    assert_eq!(folder.json("eval model.json new.csv")["metrics"]["accuracy"], 0.5);
}

#[test]
fn gaps_are_filled_in_predict_as_they_were_in_training() {
    let folder = Folder::new();
    folder.write("old.csv", "x,g,y\n1,a,1\n2,a,2\n6,a,6\nNA,a,3\n1,,11\n5,,15\n3,a,\n");
    folder.write("new.csv", "x,g\n,a\n2,NA\n");
    assert_eq!(folder.json("train old.csv --target y --missing fill -o model.json")["rows_dropped"], 1);
    assert_eq!(predictions(&folder.run("predict model.json new.csv").0), [Some(3.0), Some(12.0)]);
}

#[test]
fn kept_columns_stay_text() {
    let folder = Folder::new();
    folder.write("data.csv", "id,x,y\n007,1,2\n=1+1,2,4\n\"a,\"\"b\"\"\",3,6\n-5,4,8\nNA,5,10\n");
    folder.run("train data.csv --target y --ignore id -o model.json");
    folder.run("predict model.json data.csv --keep id -o out.csv");
    assert_eq!(folder.read("out.csv"), "id,prediction\n007,2.0\n'=1+1,4.0\n\"a,\"\"b\"\"\",6.0\n-5,8.0\nNA,10.0\n");
}

#[test]
fn a_failed_prediction_leaves_the_old_output() {
    let folder = trained();
    folder.write("bad.csv", PENGUINS.replace("50.2,18.7", "50.2x,18.7"));
    folder.write("out.csv", "precious");
    folder.fails("predict model.json bad.csv -o out.csv", 1, &["line 345", "50.2x"]);
    assert_eq!(folder.read("out.csv"), "precious");
}

#[test]
fn rows_with_nothing_in_them_keep_their_lines() {
    let folder = Folder::new();
    folder.write("old.csv", "x,y\n1,2\n2,4\n");
    folder.run("train old.csv --target y -o model.json");
    for text in ["x\n\n1\n\n3\n", "x\r\n\r\n1\r\n\r\n3", "x,z\n,\n1,0\n,\n3,0\n"] {
        folder.write("new.csv", text);
        assert_eq!(
            predictions(&folder.run("predict model.json new.csv").0),
            [None, Some(2.0), None, Some(6.0)],
            "{text:?}"
        );
    }
}

#[test]
fn unnamed_columns_must_be_those_of_training() {
    let folder = Folder::new();
    folder.write("old.csv", "2,1,0,9\n3,0,1,1\n5,1,1,4\n0,0,0,4\n");
    folder.run("train old.csv --target c1 --features c2,c3 -o model.json");
    for text in ["7,10,1,9\n", "10,1,9\n"] {
        folder.write("new.csv", text);
        assert_abs_diff_eq!(
            predictions(&folder.run("predict model.json new.csv").0)[0].unwrap(),
            23.0,
            epsilon = 1e-12
        );
    }
    folder.write("new.csv", "101,7,10,1,9\n");
    folder.fails("predict model.json new.csv", 1, &["5 unnamed columns", "had 4"]);
}

#[test]
fn a_model_of_decimal_commas_doubts_a_point() {
    let folder = Folder::new();
    folder.write("old.csv", "x;y\n1.200;2,5\n950;4,1\n");
    folder.write("new.csv", "x\n3.400\n");
    folder.run("train old.csv --target y -o model.json");
    folder.fails("predict model.json new.csv", 1, &["line 2", "--decimal"]);
}
