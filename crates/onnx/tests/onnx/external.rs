//! Weights in other files, which must stay in the model's folder.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use prost::Message;
use seamweld_graph::Result;
use seamweld_onnx::{Model, proto};
use tempfile::tempdir;

use crate::{assert_refused, decode, floats, model, name, nodes, run};

/// A model that adds two floats, which start one byte into the file at `location`.
fn external(location: &str) -> proto::Model {
    let entry = |(key, value)| proto::Entry { key: name(key), value: name(value) };
    let external_data =
        [("location", location), ("offset", "1"), ("length", "8")].map(entry).into();
    let bias = proto::Tensor {
        dims: vec![2],
        external_data,
        data_location: proto::Tensor::EXTERNAL,
        ..floats("bias", &[])
    };
    model("2", nodes("y = Add x bias"), vec![bias])
}

fn write(path: &Path, bytes: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

fn write_weights(path: &Path) {
    write(path, &[&[0][..], &10_f32.to_le_bytes(), &20_f32.to_le_bytes()].concat());
}

fn open_and_run(path: &Path) -> Result<Vec<f32>> {
    Ok(run(&Model::open(path)?.import(&[vec![2]], None)?, &[])?.to_vec())
}

fn run_in(folder: &Path, location: &str) -> Result<Vec<f32>> {
    write(&folder.join("model.onnx"), &external(location).encode_to_vec());
    open_and_run(&folder.join("model.onnx"))
}

#[test]
fn data_in_the_folder_or_below_is_read() {
    let root = tempdir().unwrap();
    write_weights(&root.path().join("real/data/weights"));
    symlink("data/weights", root.path().join("real/link")).unwrap();
    symlink("real", root.path().join("alias")).unwrap();
    for (folder, location) in
        [("real", "./data/weights"), ("real", "link"), ("alias", "data/weights")]
    {
        assert_eq!(run_in(&root.path().join(folder), location).unwrap(), [10.0, 21.0]);
    }
}

#[test]
fn paths_and_links_cannot_leave_the_folder() {
    let root = tempdir().unwrap();
    let (folder, outside) = (root.path().join("model"), root.path().join("model-private/weights"));
    write_weights(&outside);
    fs::create_dir(&folder).unwrap();
    symlink(&outside, folder.join("file")).unwrap();
    symlink("../model-private", folder.join("folder")).unwrap();
    for location in
        ["../model-private/weights", outside.to_str().unwrap(), "file", "folder/weights"]
    {
        assert_refused(run_in(&folder, location), "leaves the model's folder");
    }
}

#[test]
fn links_may_reach_the_blobs_of_their_own_cache_entry_only() {
    let root = tempdir().unwrap();
    let entry = root.path().join("models--owner--name");
    let folder = entry.join("snapshots/revision/onnx");
    fs::create_dir_all(&folder).unwrap();
    write(&entry.join("blobs/model"), &external("weights").encode_to_vec());
    symlink("../../../blobs/model", folder.join("model.onnx")).unwrap();
    let through_link_to = |target: &str| {
        write_weights(&root.path().join(target));
        symlink(root.path().join(target), folder.join("weights")).unwrap();
        let result = open_and_run(&folder.join("model.onnx"));
        fs::remove_file(folder.join("weights")).unwrap();
        result
    };
    assert_eq!(through_link_to("models--owner--name/blobs/hash").unwrap(), [10.0, 21.0]);
    assert_refused(through_link_to("models--owner--other/blobs/hash"), "leaves the model's folder");
    assert_refused(through_link_to("models--owner--name/refs/main"), "leaves the model's folder");
}

#[test]
fn data_that_is_missing_short_or_a_pointer() {
    let root = tempdir().unwrap();
    write(&root.path().join("short"), &[0; 8]);
    write(&root.path().join("pointer"), b"version https://git-lfs.github.com/spec/v1\n");
    assert_refused(
        run_in(root.path(), "absent"),
        "tensor 'bias': external data 'absent': cannot read",
    );
    assert_refused(run_in(root.path(), "short"), "it has 8 bytes, and 9 are needed");
    assert_refused(run_in(root.path(), "pointer"), "Git LFS pointer");
    assert_refused(run_in(root.path(), "."), "not a regular file");
    assert_refused(decode(&external("short")), "must be opened by its path");
}
