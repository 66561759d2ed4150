//! Damaged and truncated files of every format give a result or an error, and never a panic.
//! Parquet's turn is in the Python tests, which can write it.

use downslope::io::{ReadOptions, Request, Selection, TrainingData, apply};
use downslope::{Model, Trainer};
use proptest::prelude::*;

use crate::support::{Folder, PENGUINS, normal, seeded};

const LIBSVM: &str = "# rows\n+1 qid:1 1:0.5 3:2\n-1 2:1 # note\n1 1:1 2:-1 4:1e-1\n-1\n0.5 4:7 3:1\n";
const MODELS: [&[u8]; 4] = [
    include_bytes!("../models/version-1.json"),
    include_bytes!("../models/version-2.json"),
    include_bytes!("../models/version-2-exposure.json"),
    include_bytes!("../models/version-2-sparse.json"),
];

fn array() -> Vec<u8> {
    let mut bytes = Vec::new();
    ndarray_npy::WriteNpyExt::write_npy(&normal(1, 5, 3), &mut bytes).unwrap();
    bytes
}

/// Small changes to a valid file: each replaces a few bytes by others.
fn damage(bytes: impl Strategy<Value = u8>) -> impl Strategy<Value = Vec<(usize, usize, Vec<u8>)>> {
    prop::collection::vec((any::<usize>(), 0..6_usize, prop::collection::vec(bytes, 0..4)), 1..8)
}

fn damaged(original: &[u8], changes: Vec<(usize, usize, Vec<u8>)>) -> Vec<u8> {
    let mut bytes = original.to_vec();
    for (at, length, new) in changes {
        let at = at % (bytes.len() + 1);
        bytes.splice(at..bytes.len().min(at + length), new);
    }
    bytes
}

/// Reads, fits and predicts. Each step must work or give an error with a message.
fn survives(content: &[u8], target: &str) -> bool {
    let folder = Folder::new();
    let (paths, options) = ([folder.write("data", content)], ReadOptions::default());
    let outcome = TrainingData::read(&paths, &options, &Selection::target(target)).and_then(|table| {
        let model = Trainer::new().loss(table.usual_loss()).max_iter(50).fit(&table.dataset()?)?.model;
        let mut finite = true;
        apply(&model, &paths, &options, &Request::default(), |row| {
            finite &= !row.scores.is_some_and(|scores| scores[0].is_nan());
            Ok(())
        })?;
        Ok(finite)
    });
    outcome.unwrap_or_else(|error| !error.to_string().is_empty())
}

#[test]
fn a_binary_or_compressed_file_that_is_cut_short_is_an_error() {
    let (folder, text) = (Folder::new(), &PENGUINS.as_bytes()[..600]);
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    std::io::Write::write_all(&mut gzip, text).unwrap();
    let files = [(array(), "c3"), (gzip.finish().unwrap(), "year"), (zstd::encode_all(text, 1).unwrap(), "year")];
    for (whole, target) in files {
        for length in 0..whole.len() {
            let path = [folder.write("cut", &whole[..length])];
            assert!(
                TrainingData::read(&path, &ReadOptions::default(), &Selection::target(target)).is_err(),
                "{length}"
            );
        }
    }
    for model in MODELS.map(|model| str::from_utf8(model).unwrap().trim_end()) {
        assert!((0..model.len()).all(|length| Model::from_json(&model[..length]).is_err()));
    }
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn damaged_text_never_panics(changes in damage(prop::sample::select(&b",;\t| \"\r\n.-#e019aN\xff\xc3\0"[..])), length in 0..700_usize, target in "body_mass_g|sex") {
        prop_assert!(survives(&damaged(&PENGUINS.as_bytes()[..length], changes), &target));
    }

    #[test]
    fn arbitrary_text_never_panics(text in "([xy01 ,;\t\".#]{0,9}(\r|\n|\r\n)){0,9}", target in "y|c1|c2") {
        prop_assert!(survives(text.as_bytes(), &target));
    }

    #[test]
    fn damaged_libsvm_never_panics(changes in damage(prop::sample::select(&b" \t\r\n:#,.-+e019qn\xff"[..]))) {
        prop_assert!(survives(&damaged(LIBSVM.as_bytes(), changes), "label"));
    }

    #[test]
    fn damaged_compression_never_panics(changes in damage(any::<u8>())) {
        prop_assert!(survives(&damaged(&zstd::encode_all(&PENGUINS.as_bytes()[..900], 1).unwrap(), changes), "sex"));
    }

    #[test]
    fn damaged_arrays_never_panic(changes in damage(any::<u8>())) {
        let same_length = changes.into_iter().map(|(at, _, new)| (at, new.len(), new)).collect();
        prop_assert!(survives(&damaged(&array(), same_length), "c3"));
    }

    #[test]
    fn a_damaged_model_is_refused_or_whole(changes in damage(prop::sample::select(&b"{}[],:\"019e-n "[..])), version in 0..MODELS.len()) {
        let bytes = damaged(MODELS[version], changes.into_iter().take(2).collect());
        if let Ok(model) = Model::from_json(str::from_utf8(&bytes).unwrap()) {
            prop_assert_eq!(model.coefficients().len(), model.outputs() * model.schema().width());
            prop_assert_eq!(Model::from_json(&model.to_json()).unwrap(), model);
        }
    }
}
