//! Connections that fail, and files that arrive wrong.

use std::fs;
use std::time::Duration;

use neap_hub::{Error, Event};

use crate::mock::{Fault, REPOSITORY};
use crate::{GGUF, Setup, weights};

fn failing(faults: impl IntoIterator<Item = Fault>) -> Setup {
    let setup = Setup::one_gguf();
    setup.mock.state().faults.extend(faults);
    setup
}

fn from(byte: usize) -> String {
    format!("{GGUF} bytes={byte}-")
}

#[test]
fn a_connection_that_drops_halfway_resumes() {
    let setup = failing([Fault::DropAfter(500), Fault::Status(503)]);
    assert_eq!(setup.read(""), weights());
    assert_eq!(setup.mock.take_downloads(), [GGUF.into(), from(500), from(500)]);
}

#[test]
fn drops_are_borne_for_as_long_as_each_try_brings_more() {
    assert_eq!(failing(vec![Fault::DropAfter(50); 19]).read(""), weights());
}

#[test]
fn a_silent_connection_is_given_up_and_resumed() {
    let mut setup = failing([Fault::StallAfter(300)]);
    setup.hub = setup.hub.timeout(Duration::from_secs(2));
    assert_eq!(setup.read(""), weights());
    assert_eq!(setup.mock.take_downloads(), [GGUF.into(), from(300)]);
}

#[test]
fn a_download_that_was_given_up_resumes_the_next_time() {
    let setup = failing([vec![Fault::DropAfter(400)], vec![Fault::DropAfter(0); 5]].concat());
    setup.assert_refused("", "after 400 of 1000 bytes");
    assert!(!setup.gguf_blob().exists() && !setup.in_cache("refs").exists());
    setup.mock.take_downloads();

    let (mut announced, mut last) = (None, 0);
    let path = setup.hub.pull(&REPOSITORY.parse().unwrap(), |event| match event {
        Event::Starting { files, bytes } => announced = Some((files, bytes)),
        Event::Downloading { done, .. } => last = done,
        _ => {}
    });
    assert_eq!(fs::read(path.unwrap()).unwrap(), weights());
    assert_eq!((announced, last), (Some((1, 600)), 1000));
    assert_eq!(setup.mock.take_downloads(), [from(400)]);
}

#[test]
fn a_server_without_ranges_is_read_from_the_start() {
    assert_eq!(failing([Fault::DropAfter(500), Fault::IgnoreRange]).read(""), weights());
}

#[test]
fn whatever_an_earlier_run_left_ends_as_the_right_file() {
    for (left, requests) in [(vec![7; 400], 2), (vec![7; 1000], 1), (vec![7; 2000], 1), (weights(), 0)] {
        let setup = Setup::one_gguf();
        fs::create_dir_all(setup.in_cache("blobs")).unwrap();
        fs::write(setup.gguf_blob().with_extension("incomplete"), left).unwrap();
        assert_eq!(setup.read(""), weights());
        assert_eq!(setup.mock.take_downloads().len(), requests);
    }
}

#[test]
fn a_damaged_file_is_not_kept() {
    let setup = failing([Fault::Body(vec![0; 1000])]);
    assert!(matches!(setup.pull(""), Err(Error::Checksum { file, .. }) if file == GGUF));
    assert_eq!(fs::read_dir(setup.in_cache("blobs")).unwrap().count(), 0);
    assert_eq!(setup.read(""), weights());
}

#[test]
fn small_files_are_checked_by_their_git_hash() {
    let setup = Setup::with_names(&["config.json", "model.safetensors"]);
    // The hash that `git hash-object` gives `{}`.
    setup.mock.state().edit_entry = Some(|entry| {
        if entry["path"] == "config.json" {
            (entry["oid"], entry["size"]) = ("9e26dfeeb6e641a33dae4961196235bdb965b21b".into(), 2.into());
        }
    });
    setup.mock.state().files.insert("config.json".into(), "[]".into());
    setup.assert_refused("", "config.json arrived with the checksum");
    setup.mock.state().files.insert("config.json".into(), "{}".into());
    setup.pull("").unwrap();
}

#[test]
fn a_file_longer_than_listed_is_stopped() {
    failing([Fault::Body(vec![0; 100_000])]).assert_refused("", "longer than the 1000 bytes");
}

#[test]
fn a_refusal_is_not_tried_again() {
    let setup = failing([Fault::Status(403)]);
    setup.assert_refused("", "HTTP 403");
    assert_eq!(setup.mock.take_downloads().len(), 1);
}

#[test]
fn a_full_disk_is_found_before_any_download() {
    let setup = Setup::with_names(&["config.json", "a.safetensors", "b.safetensors"]);
    setup.mock.state().edit_entry = Some(|entry| entry["size"] = (1u64 << 63).into());
    assert!(matches!(setup.pull(""), Err(Error::DiskSpace { needed: u64::MAX, .. })));
    assert!(setup.mock.take_downloads().is_empty());
}
