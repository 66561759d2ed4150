//! Quotes, escapes and aligned columns.

use serde_json::json;

use crate::support::Folder;

/// The texts of the column `note` in a file of `x`, `note` and `y`, as `predict` writes them back.
fn notes(text: &str, flags: &str) -> Vec<String> {
    let folder = Folder::new();
    folder.write("data", text);
    let fit = folder.json(&format!("train data --target y --features x -o model.json {flags}"));
    assert_eq!(fit["coefficients"], json!({"x": 2.0}));
    let printed = folder.run(&format!("predict model.json data --keep note {flags}")).0;
    csv::Reader::from_reader(printed.as_bytes()).records().map(|record| record.unwrap()[0].to_owned()).collect()
}

#[test]
fn stray_quotes_swallow_no_rows() {
    let folder = Folder::new();
    let text = "x\tnote\ty\n1\ta\t2\n2\t\"b\t4\n3\tc\t6\n4\t5\"\t8\n5\te\t10\n";
    for text in [text.to_owned(), text.replace('\n', "\r\n"), text.replace('\t', ",")] {
        folder.write("data", &text);
        folder.fails("train data --target y --features x", 1, &["line 3", "3 lines", "--quote none"]);
        assert_eq!(notes(&text, "--quote none"), ["a", "\"b", "c", "5\"", "e"]);
        assert_eq!(folder.json("train data --target y --features x --quote \"")["rows"], 3);
    }
    for text in ["x\tnote\ty\n1\t\"a\t2\n2\tb\t4\n", "x\tnote\tz\ty\n1\t\"a\tb\"\t2\n2\tb\tc\t4\n3\tb\tc\t6\n"] {
        folder.write("data", text);
        folder.fails("train data --target y --features x", 1, &["line 2", "--quote none"]);
    }
    assert_eq!(notes("x,y,note\n1,2,\"a\nb, c, d\"\n2,4,e\n", ""), ["a\nb, c, d", "e"]);
}

#[test]
fn backslashes_escape_inside_and_outside_quotes() {
    let folder = Folder::new();
    let cases = [(r#""a \"b\", c""#, "a \"b\", c"), (r#""5\"""#, "5\""), (r"a\,b\\", r"a,b\"), ("a\\\nb", "a\nb")];
    for (written, meant) in cases {
        let text = format!("x,note,y\n1,{written},2\n2,C:\\new,4\n3,e,6\n4,e,8\n");
        assert_eq!(notes(&text, "--escape \\"), [meant, r"C:\new", "e", "e"]);
        folder.write("data", text);
        folder.fails("train data --target y", 1, &["line 2", "--escape"]);
    }
    folder.write("data", "x,note,y\n1,\"a \\\"b\\\" c\",2\n2,d,4\n");
    folder.fails("train data --target y", 1, &["line 2, column \"note\"", "--escape"]);
    assert_eq!(notes("x,note,y\n1,\"C:\\\",2\n2,d,4\n", ""), ["C:\\", "d"]);
    folder.fails("train data --target y --delimiter ; --escape ;", 2, &["--escape must be"]);
}

#[test]
fn single_quotes_and_padded_quotes_enclose_delimiters() {
    assert_eq!(notes("'x','note','y'\n1,'a, b',2\n2,'it''s',4\n", ""), ["a, b", "it's"]);
    assert_eq!(notes("'x','note','y'\n1,'t Hooft,2\n2,\"a, b\",4\n", ""), ["'t Hooft", "a, b"]);
    assert_eq!(notes("x,note,y\n1,'a, b',2\n2,c,4\n", "--quote '"), ["a, b", "c"]);
    assert_eq!(notes("x, note, y\n1, \"a, b\", 2\n2, \"c\", 4\n", ""), ["a, b", "c"]);
}

#[test]
fn a_model_whose_names_have_single_quotes_still_finds_them() {
    let folder = Folder::new();
    folder.write("data", "'g','y'\n'a',1\n'b',3\n");
    assert_eq!(folder.json("train data --target 'y' -o model.json")["coefficients"], json!({"'g'='b'": 2.0}));
    assert_eq!(folder.run("predict model.json data"), ("prediction\n1.0\n3.0\n".into(), String::new()));
}

#[test]
fn aligned_columns_may_have_a_tab_before_a_quoted_field() {
    let rows = "2.0    1\t\"ford torino\"\n4.0    2\t\"amc rebel sst\"\n6.0    3\t\"vw\"\n10.0   5\t\"audi 100 ls\"\n";
    let folder = Folder::new();
    folder.write("data", rows);
    for flags in ["", "--delimiter space"] {
        let fit = folder.json(&format!("train data --target c1 --ignore c3 {flags}"));
        assert_eq!((&fit["rows"], &fit["coefficients"]), (&json!(4), &json!({"c2": 2.0})));
        assert_eq!(notes(&format!("y      x\tnote\n{rows}"), flags)[1], "amc rebel sst");
    }
    folder.write("data", "1 000\t2\n2 000\t4\n");
    assert_eq!(folder.json("train data --target c2")["coefficients"], json!({"c1": 0.002}));
}
