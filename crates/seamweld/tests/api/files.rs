use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};

use seamweld::{Model, Options, write_atomically};

use crate::models::{EXAMPLE, assert_fails, example, product_graph, run, tokens};

#[test]
fn paths_bytes_and_saved_models_agree() {
    let (options, folder) = (Options::default(), tempfile::tempdir().unwrap());
    let (source, saved) = (example(&options), folder.path().join("saved"));
    source.save(&[&[2, 9]], &saved).unwrap();
    let from_bytes = |bytes: io::Result<Vec<u8>>| Model::from_bytes(bytes.unwrap(), &options);
    for model in
        [from_bytes(fs::read(EXAMPLE)), from_bytes(fs::read(&saved)), Model::load(&saved, &options)]
    {
        let model = model.unwrap();
        assert_eq!((model.inputs(), model.metadata()), (source.inputs(), source.metadata()));
        assert_eq!(run(&model, &tokens(3, 21)).unwrap(), run(&source, &tokens(3, 21)).unwrap());
    }
}

#[test]
fn a_saved_model_says_what_it_assumed() {
    let (mut graph, folder) = (product_graph(), tempfile::tempdir().unwrap());
    let rows = graph.shape(graph.inputs()[0].value)[0].clone();
    assert!(graph.guards.at_most(&rows, &4.into()));
    let path = folder.path().join("model.swm");
    let assumed = Model::from_graph(graph, &Options::default())
        .unwrap()
        .save(&[&[3, 2], &[3, 2]], &path)
        .unwrap();
    assert_eq!(assumed, ["rows <= 4"]);
    let model = Model::load(&path, &Options::default()).unwrap();
    assert_eq!(model.prepare(&[&[4, 2], &[4, 2]], None).unwrap().outputs()[1].shape, [4]);
    assert_fails(
        model.prepare(&[&[5, 2], &[5, 2]], None),
        "assumes that rows <= 4, but was given 'x' [5, 2]",
    );
}

#[test]
fn a_failed_write_leaves_the_file_whole_and_a_good_one_keeps_its_link_and_mode() {
    let folder = tempfile::tempdir().unwrap();
    let (path, link) = (folder.path().join("file"), folder.path().join("link"));
    fs::write(&path, "old").unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
    symlink(&path, &link).unwrap();

    let failing = write_atomically(&link, |file| {
        file.write_all(&[0; 100_000]).and(Err(io::ErrorKind::StorageFull.into()))
    });
    assert_fails(failing, "cannot write");
    assert_eq!(
        (fs::read_to_string(&path).unwrap(), fs::read_dir(&folder).unwrap().count()),
        ("old".to_owned(), 2)
    );

    write_atomically(&link, |file| file.write_all(b"new")).unwrap();
    assert_eq!(fs::read_to_string(&path).unwrap(), "new");
    assert!(
        link.is_symlink() && fs::metadata(&path).unwrap().permissions().mode() & 0o777 == 0o640
    );
}
