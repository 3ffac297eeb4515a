//! Keeps the table of operators in the manual current.

use std::path::Path;
use std::{env, fs};

const HEADER: &str = "| Family | Operators |\n|---|---|\n";

#[test]
fn the_manual_lists_the_supported_operators() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/onnx.md");
    let manual = fs::read_to_string(&path).unwrap();
    let (before, rest) = manual.split_once(HEADER).unwrap();
    let (_, after) = rest.split_once("\n\n").unwrap();
    let rows = seamweld_onnx::supported_operators()
        .map(|(family, names)| format!("| {family} | {} |\n", names.join(", ")));
    let current = format!("{before}{HEADER}{}\n{after}", rows.collect::<String>());
    if env::var_os("SEAMWELD_UPDATE_DOCS").is_some() {
        fs::write(path, current).unwrap();
    } else {
        assert!(
            manual == current,
            "docs/onnx.md is stale; run this test with SEAMWELD_UPDATE_DOCS=1"
        );
    }
}
