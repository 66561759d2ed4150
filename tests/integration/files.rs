//! A file as people save it gives the fit of its clean twin, or an error that names the cause.

use std::io::Write;

use ndarray_npy::write_npy;
use serde_json::{Value, json};

use crate::support::{Folder, PENGUINS, expect, normal};

fn each_line(change: impl Fn(usize, &str) -> String) -> String {
    PENGUINS.lines().enumerate().map(|(number, line)| change(number, line) + "\n").collect()
}

fn each_cell(delimiter: &str, change: impl Fn(&str) -> String) -> String {
    each_line(|_, line| line.split(',').map(&change).collect::<Vec<_>>().join(delimiter))
}

fn fit(folder: &Folder, arguments: &str) -> Value {
    let fit = folder.json(&format!("train {arguments}"));
    json!([fit["rows"], fit["intercept"], fit["coefficients"]])
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn ordinary_variants_give_the_same_fit() {
    let european = PENGUINS.replace(',', ";").replace('.', ",");
    let indexed = |corner: &'static str| {
        each_line(move |k, line| if k == 0 { format!("{corner}{line}") } else { format!("{k},{line}") })
    };
    let thousands = |cell: &str| {
        if cell.len() == 4 && cell.parse::<u16>().is_ok() {
            format!("\"{},{}\"", &cell[..1], &cell[1..])
        } else {
            cell.into()
        }
    };
    let texts = [
        ("semicolons and decimal commas", european.clone()),
        ("tabs", PENGUINS.replace(',', "\t")),
        ("bars", PENGUINS.replace(',', " | ")),
        ("aligned", each_cell("", |cell| format!("{cell:>19}"))),
        ("quoted", each_cell(",", |cell| format!("\"{cell}\""))),
        ("single quotes", each_cell(",", |cell| format!("'{cell}'"))),
        (
            "a header in single quotes",
            each_line(|k, line| if k == 0 { format!("'{}'", line.replace(',', "','")) } else { line.into() }),
        ),
        (
            "an index of two levels",
            each_line(|k, line| if k == 0 { format!(",,{line}") } else { format!("{},{k},{line}", k % 2) }),
        ),
        (
            "two indices saved in turn",
            each_line(|k, line| if k == 0 { format!(",Unnamed: 0,{line}") } else { format!("{k},{k},{line}") }),
        ),
        ("a title that starts as bzip2 does", format!("BZh9 survey\n{PENGUINS}")),
        ("quoted after a space", each_cell(", ", |cell| format!("\"{cell}\""))),
        ("quoted decimal commas", each_cell(",", |cell| format!("\"{}\"", cell.replace('.', ",")))),
        ("thousands", each_cell(",", thousands)),
        ("CRLF", PENGUINS.replace('\n', "\r\n")),
        ("CR", PENGUINS.replace('\n', "\r")),
        ("no last line end", PENGUINS.trim_end().into()),
        ("byte-order mark", format!("\u{feff}{PENGUINS}")),
        ("title", format!("Penguins, by island\n\n# measured 2007\n{PENGUINS}")),
        ("padded title", format!("Penguins;;;;;;;\n;;;;;;;\n{european}")),
        ("separator line", format!("sep=;\n{european}")),
        ("NumPy header", format!("# {PENGUINS}")),
        ("empty rows", each_line(|k, line| format!("{line}{}", ["\n", "\n,,,,,,,", "\n  ", ""][k % 4]))),
        ("trailing separators", each_line(|_, line| format!("{line},,"))),
        ("trailing separators on data only", each_line(|k, line| format!("{line}{}", if k > 0 { "," } else { "" }))),
        ("pandas index", indexed(",")),
        ("pandas index saved twice", indexed("Unnamed: 0,")),
        ("R row names", indexed("")),
        (
            "spaces around levels",
            each_line(|k, line| if k % 2 == 1 { line.replace("Dream", " Dream\u{a0}") } else { line.into() }),
        ),
    ];
    let markers = ["", "N/A", "NaN", "null", "?"].map(|marker| ("another marker", PENGUINS.replace("NA", marker)));
    let binary = [
        ("UTF-16", format!("\u{feff}{PENGUINS}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("gzip", gzip(PENGUINS)),
        ("gzip in two members", [gzip(&PENGUINS[..5000]), gzip(&PENGUINS[5000..])].concat()),
        ("zstd", zstd::encode_all(PENGUINS.as_bytes(), 1).unwrap()),
        (
            "zstd after a skippable frame",
            [&b"\x50\x2a\x4d\x18\x04\0\0\0skip"[..], &zstd::encode_all(PENGUINS.as_bytes(), 1).unwrap()].concat(),
        ),
    ];
    let folder = Folder::new();
    let clean = fit(&folder, "penguins.csv --target body_mass_g");
    for (name, content) in texts.into_iter().chain(markers).map(|(name, text)| (name, text.into_bytes())).chain(binary)
    {
        folder.write("variant", content);
        eprintln!("{name}");
        assert_eq!(fit(&folder, "variant --target BODY_mass_g"), clean, "{name}");
    }
}

#[test]
fn standard_input_and_several_files() {
    let folder = Folder::new();
    let clean = fit(&folder, "penguins.csv --target body_mass_g");
    let lines: Vec<&str> = PENGUINS.lines().collect();
    folder.write("a.csv", lines[..100].join("\n"));
    let reversed = |line: &&str| line.rsplit(',').collect::<Vec<_>>().join("\t") + "\n";
    folder.write("b.tsv", lines[..1].iter().chain(&lines[100..]).map(reversed).collect::<String>());
    assert_eq!(fit(&folder, "a.csv b.tsv --target body_mass_g"), clean);
    folder.write("other.csv", "body_mass_g,x\n1,2\n");
    folder.fails("train a.csv other.csv --target body_mass_g", 1, &["other.csv has 2 columns"]);

    let input = std::fs::File::open(folder.write("data.gz", gzip(PENGUINS))).unwrap();
    let (printed, _) = expect(folder.command("train - --target body_mass_g --json").stdin(input).output().unwrap(), 0);
    assert_eq!(serde_json::from_str::<Value>(&printed).unwrap()["coefficients"], clean[2]);
}

#[test]
fn records_that_span_blocks_keep_their_values_and_line_numbers() {
    let folder = Folder::new();
    let row = |i: usize| format!("{i},\"two\nlines, {}\",5'{}\" tall,{}\r\n", i % 3, i % 2, 2 * i + i % 3);
    let text = format!("x,note,height,y\r\n{}", (0..120_000).map(row).collect::<String>());
    folder.write("big.csv", &text);
    let fitted = folder.json("train big.csv --target y");
    assert!(fitted["rows"] == 120_000 && fitted["metrics"]["rmse"].as_f64().unwrap() < 1e-9);
    folder.write("big.csv", text.replace("\n119990,", "\n119990x,"));
    folder.fails("train big.csv --target y", 1, &["line 239982, column \"x\""]);
}

#[test]
fn column_types() {
    let folder = Folder::new();
    let coefficients = |text: &str, flags: &str| {
        folder.write("data.csv", text);
        fit(&folder, &format!("data.csv {flags}"))[2].clone()
    };
    assert_eq!(coefficients("1,3\n2,5\n4,9\n", "--target c2"), json!({"c1": 2.0}));
    assert_eq!(coefficients("1,5;3\n2,5;5\n4,5;9\n", "--target c2"), json!({"c1": 2.0}));
    assert_eq!(coefficients("0,1,2\n1,0,2\n0,1,3\n0,0,0\n", "--target 2"), json!({"0": 2.0, "1": 3.0}));
    assert_eq!(coefficients("on,y\nTRUE,5\nfalse,2\nTrue,5\n", "--target y"), json!({"on": 3.0}));
    assert_eq!(
        coefficients("day,y\n2024-02-28,0\n2024-03-01,4\n2024-03-01T12:00:00Z,5\n", "--target y"),
        json!({"day": 2.0})
    );
    assert_eq!(
        coefficients("day,y\n28/02/2024,0\n01/03/2024,4\n", "--target y --date-format %d/%m/%Y"),
        json!({"day": 2.0})
    );
    assert_eq!(
        coefficients("g,y\nb,1\ncafe\u{301},3\n\u{ff43}af\u{e9},3\n", "--target y"),
        json!({"g=caf\u{e9}": 2.0})
    );
    assert_eq!(coefficients("g,y\n10,3\n9,1\n9.0,1\n", "--target y --categorical g"), json!({"g=10": 2.0}));
    assert_eq!(coefficients("g,y\na,1\nb,3\n", "--target y --baseline g=b"), json!({"g=a": -2.0}));
    assert_eq!(
        Vec::from_iter(coefficients("g,y\na,0\nb,4\n", "--target y --l2 0.5").as_object().unwrap().keys()),
        ["g=a", "g=b"]
    );
    assert_eq!(coefficients("x;y\n1.000;2\n2.000;4\n", "--target y --decimal comma"), json!({"x": 0.002}));
    assert_eq!(
        coefficients("x,y\n1,2\n2,4\n-999,7\n3,6\n4,8\n", "--target y --missing-values -999"),
        json!({"x": 2.0})
    );
    assert_eq!(coefficients("g,y\nNA,3\nEU,1\n", "--target y --missing-values ?"), json!({"g=NA": 2.0}));
    assert_eq!(coefficients("x,w,y\n1,2,2\n2,1,4\n3,0,99\n", "--target y --weights w"), json!({"x": 2.0}));

    assert_eq!(coefficients("d,y\n20240131,0\n20240201,2\n", "--target y --date-format %Y%m%d"), json!({"d": 2.0}));
    assert_eq!(
        coefficients("d,y\n2024/01/31,0\n1 Feb 2024,2\n\"February 3, 2024\",6\n", "--target y"),
        json!({"d": 2.0})
    );
    assert_eq!(coefficients("m,y\n2024-01,0\n2024-02,62\n", "--target y"), json!({"m": 2.0}));
    assert_eq!(coefficients("t,y\n06:00,0\n18:00,1\n", "--target y --date-format %H:%M"), json!({"t": 2.0}));
    assert_eq!(coefficients("g,y\na,1\nb c,3\nb\u{a0}c,3\nb c\u{200b},3\n", "--target y"), json!({"g=b c": 2.0}));
    assert_eq!(coefficients("BZ,y\n1,2\n2,4\n", "--target y"), json!({"BZ": 2.0}));
    assert_eq!(coefficients("t,y\n06:00,0\n6:00 PM,1\n12:00:00.0,0.5\n", "--target y"), json!({"t": 2.0}));
    assert_eq!(coefficients("d,y\n2024.02.28,0\n2024-3-1,4\n2024/03/01 12:00,5\n", "--target y"), json!({"d": 2.0}));
    assert_eq!(
        coefficients("d,y\n28/02/2024,0\n01-03-2024,4\n02.03.2024,6\n", "--target y --date-format %d/%m/%Y"),
        json!({"d": 2.0})
    );
    assert_eq!(
        coefficients(
            "d,t,y\n01/02/2024,00:00,0\n02/02/2024,00:00,2\n01/02/2024,12:00,4\n02/02/2024,12:00,6\n",
            "--target y --date-format %d/%m/%Y"
        ),
        json!({"d": 2.0, "t": 8.0})
    );
    assert_eq!(coefficients("g,y\n3G,1\n4G,3\n", "--target y"), json!({"g=4G": 2.0}));
    assert_eq!(coefficients("x,y\n1,12\n2,14\n3,16\n4,18\n10,60\n", "--target y"), json!({"x": 2.0}));
    assert_eq!(coefficients("0,1\n1.0,3.0\n2.0,5.0\n", "--target c2 --header"), json!({"c1": 2.0}));

    folder.write("data.csv", "g,y\nred,1\nRed,2\n");
    assert!(folder.run("train data.csv --target y").1.contains("differ only in case"));
    folder.write("data.csv", b"g,y\ncaf\xe9,3\nb,1\n");
    folder.fails("train data.csv --target y", 1, &["line 2", "UTF-8", "--encoding"]);
    assert_eq!(fit(&folder, "data.csv --target y --encoding windows-1252")[2], json!({"g=caf\u{e9}": 2.0}));
}

#[test]
fn what_cannot_be_read_safely_is_an_error_that_names_the_cause() {
    let names: String = (0..40).map(|i| format!("name{i},{i}\n")).collect();
    let cases: [(&str, &[&str]); 29] = [
        ("% note\n@RELATION r\n@attribute x numeric\n@attribute y numeric\n@data\n1,2\n", &["ARFF", "--skip-lines 5"]),
        ("{\"x\": 1, \"y\": 2}\n", &["is JSON"]),
        ("<!DOCTYPE html>\n<p>Sign in</p>\n", &["HTML"]),
        ("ARROW1\0\0", &["Feather"]),
        ("BZh91AY&SY and so on", &["bzip2"]),
        ("x,y\n12:30,1\n25:10,2\n47:00,3\n", &["line 3", "\"25:10\" is not a time of day"]),
        ("x,y\n2024-01-31,1\n01/02/2024,2\n03-02-2024,3\n", &["line 3", "\"01/02/2024\"", "--date-format"]),
        ("x,y\n1,200,3\n2,500,4\n", &["line 2 has 3 fields, not 2"]),
        ("g,x,y\na,1\nb,2\n", &["line 2 has 2 fields, not 3"]),
        ("x,y\nCHF 5.50,1\nCHF 6.20,2\n", &["line 2", "not a plain number"]),
        ("", &["is empty"]),
        ("x,y\n", &["no rows"]),
        ("x,yy\n1,2\n", &["no column \"y\"", "did you mean \"yy\""]),
        ("1,2\n3,4\n", &["no header was found", "--header"]),
        ("y\n1\n2\n", &["no column to predict from"]),
        ("x,x,y\n1,2,3\n", &["columns 1 and 2 are both called \"x\""]),
        ("x,y\n1,2\n12.5x,3\n4,5\n", &["line 3, column \"x\"", "\"12.5x\" is not a number", "--categorical x"]),
        ("x,y\n1,2\ninf,3\n", &["line 3", "infinite"]),
        ("x,y\n1,2\n3,4\n5,6,7\n8,9\n", &["line 4 has 3 fields, not 2"]),
        ("x,y\n1,2\n3,4\nTotal\n", &["line 4 has 1 field, not 2"]),
        ("y,g\n1,a\n2,\"b\n3,c\n4,d\n", &["line 3", "quote"]),
        ("x;y\n1,234;5\n2,345;6\n", &["line 2", "\"1,234\"", "--decimal"]),
        ("x\ty\n1.234\t5\n2.345\t6\n", &["line 2", "\"1.234\"", "--decimal"]),
        ("x,y\n\"1,234\",5\n\"2,345\",6\n", &["line 2", "--decimal"]),
        ("x,y\n01/02/2024,1\n03/02/2024,2\n", &["line 2", "--date-format"]),
        ("x,y\n$5.00,1\n$6.50,2\n", &["line 2", "not a plain number"]),
        ("region,y\nNA,1\nEU,2\nNA,3\nAS,4\n", &["\"region\" (NA)", "--missing-values", "--missing fill"]),
        (&format!("id,y\n{names}"), &["40 levels in 40 rows", "--ignore id"]),
        ("x,y\n1,2024-01-01\n2,2024-01-02\n", &["target column \"y\" does not hold numbers"]),
    ];
    let folder = Folder::new();
    for (text, words) in cases {
        folder.write("data.csv", text);
        folder.fails("train data.csv --target y", 1, words);
    }
    folder.write("data.csv", "x,y\n01/02/24,1\n03/02/24,2\n");
    folder.fails("train data.csv --target y --date-format %d/%m/%Y", 1, &["line 2", "%y"]);
    folder.write("cut.gz", &gzip(PENGUINS)[..2000]);
    folder.fails("train cut.gz --target body_mass_g", 1, &["cannot read cut.gz"]);
    folder.write("book.xlsx", b"PK\x03\x04 and so on");
    folder.fails("train book.xlsx --target y", 1, &["save the sheet as CSV"]);
    folder.fails("train absent.csv --target y", 1, &["cannot read absent.csv"]);
}

#[test]
fn a_date_error_names_the_format_that_was_given() {
    let folder = Folder::new();
    folder.write("data.csv", "a,b,y\n31/01/2024,01/02/2024,1\n30/01/2024,01/30/2024,2\n29/01/2024,01/29/2024,3\n");
    let words = ["line 3, column \"b\"", "does not match the date format %d/%m/%Y"];
    folder.fails("train data.csv --target y --date-format %d/%m/%Y", 1, &words);
}

#[test]
fn input_past_the_limits_is_refused() {
    let folder = Folder::new();
    folder.write("line.csv", vec![b'1'; 70 << 20]);
    folder.fails("train line.csv --target c1", 1, &["line 1 is longer than 64 MiB"]);
    folder.write("wide.csv", "1,".repeat(1_000_000) + "1\n");
    folder.fails("train wide.csv --target c1", 1, &["more than 1000000 columns"]);
    folder.write("levels.csv", format!("g,y\n{}", (0..100_001).map(|i| format!("n{i},1\n")).collect::<String>()));
    folder.fails("train levels.csv --target y", 1, &["more than 100000 levels"]);
}

#[test]
fn arrays_of_any_type_and_order() {
    let (folder, mut table) = (Folder::new(), (normal(1, 60, 3) * 20.0).round());
    let text: String = table.rows().into_iter().map(|row| format!("{},{},{}\n", row[0], row[1], row[2])).collect();
    folder.write("twin.csv", text);
    let clean = fit(&folder, "twin.csv --target c3");
    write_npy(folder.path("f64.npy"), &table).unwrap();
    write_npy(folder.path("i16.npy"), &table.mapv(|value| value as i16)).unwrap();
    write_npy(folder.path("fortran.npy"), &table.t().as_standard_layout().mapv(|value| value as f32).t()).unwrap();
    write_npy(folder.path("x.npy"), &table.slice(ndarray::s![.., ..2]).mapv(|value| value as f32)).unwrap();
    write_npy(folder.path("y.npy"), &table.column(2)).unwrap();
    for data in [
        "f64.npy --target c3",
        "i16.npy --target c3",
        "fortran.npy --target c3",
        "x.npy --target-file y.npy -o model.json",
    ] {
        assert_eq!(fit(&folder, data), clean, "{data}");
    }
    assert_eq!(folder.run("predict model.json x.npy").0.lines().count(), 61);
    folder.fails("predict model.json f64.npy", 1, &["3 unnamed columns, but the training data had 2"]);
    assert_eq!(folder.json("eval model.json x.npy --target-file y.npy")["rows"], 60);

    table[(7, 1)] = f64::NAN;
    write_npy(folder.path("nan.npy"), &table).unwrap();
    folder.fails("train nan.npy --target c3", 1, &["NaN at [7, 1]", "--missing"]);
    folder.fails("train nan.npy --target-file y.npy", 1, &["X[7, 1] is NaN"]);
    assert_eq!(fit(&folder, "nan.npy --target c3 --missing drop")[0], 59);
    write_npy(folder.path("short.npy"), &table.row(0)).unwrap();
    folder.fails("train x.npy --target-file short.npy", 1, &["60 rows", "has 3"]);
    folder.write("cut.npy", &std::fs::read(folder.path("x.npy")).unwrap()[..300]);
    folder.fails("train cut.npy --target c1", 1, &["cut short"]);
}
