//! The fence in process, with a file.

use std::fs;
use std::io::ErrorKind;
use std::path::PathBuf;

use futures::FutureExt;
use harness::Child;
use redfence::fence::local::Fence;
use tempfile::TempDir;

use crate::token;

fn place() -> (TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("printer.fence");
    (directory, path)
}

/// The lowest token with which a writer passes. With no runtime, the file is written in place.
fn lowest(fence: &Fence, name: &str) -> u64 {
    let refusal = fence.claim(name.to_owned(), token(0)).now_or_never().unwrap().err();
    refusal.map_or(0, |stale| stale.current().into())
}

fn claim(fence: &Fence, name: &str, offered: u64) {
    drop(fence.claim(name.to_owned(), token(offered)).now_or_never().unwrap().unwrap());
}

#[tokio::test]
async fn a_service_that_is_killed_remembers_every_claim_that_passed() {
    if let Some(path) = harness::child_argument() {
        let fence = Fence::open(path, 100).unwrap();
        let device = async |number: u64| {
            for offered in 1.. {
                let _claim = fence.claim(number, token(offered)).await.unwrap();
                println!("passed {number} {offered}");
            }
        };
        futures::future::join_all((0..8).map(device)).await;
    }
    let (_directory, path) = place();
    let mut service = Child::test(harness::this_test!(), path.to_str().unwrap());
    let mut passed: Vec<_> = (0..100).map(|_| service.expect("passed ")).collect();
    let second = Fence::<u64>::open(&path, 100).unwrap_err();
    assert!(second.to_string().contains("another fence has it open"), "{second}");
    service.kill();
    passed.extend(std::iter::from_fn(|| service.line()).map(|line| line.replace("passed ", "")));

    let fence = Fence::open(&path, 100).unwrap();
    for line in passed {
        let (number, offered) = line.split_once(' ').unwrap();
        let stale = token(offered.parse::<u64>().unwrap() - 1);
        assert!(fence.claim(number.to_owned(), stale).await.is_err(), "{line}");
    }
}

#[test]
fn each_resource_keeps_its_own_tokens_and_the_floor_stays() {
    let (_directory, path) = place();
    let names = ["", "a b", "a%20b", "line\r\n9 9 9 forged", "заказ"];
    let fence = Fence::open(&path, 100).unwrap();
    fence.raise_floor(token(5));
    (10..).zip(names).for_each(|(offered, name)| claim(&fence, name, offered));
    drop(fence.claim_shared("read".into(), token(30)).now_or_never().unwrap().unwrap());
    drop(fence);
    for _ in 0..2 {
        let fence = Fence::open(&path, 100).unwrap();
        assert_eq!(names.map(|name| lowest(&fence, name)), [10, 11, 12, 13, 14]);
        assert_eq!(["read", "forged"].map(|name| lowest(&fence, name)), [30, 5]);
        assert!(fence.claim_shared("read".into(), token(6)).now_or_never().unwrap().is_ok());
    }
}

#[test]
fn the_file_stays_small_and_what_was_forgotten_stays_refused() {
    let (_directory, path) = place();
    let fence = Fence::open(&path, 20).unwrap();
    (1..=1500).for_each(|order| claim(&fence, &order.to_string(), order));
    assert!(fs::read_to_string(&path).unwrap().lines().count() < 1100);
    drop(fence);
    for capacity in [20, 0] {
        let fence = Fence::open(&path, capacity).unwrap();
        assert!((1..=1500).all(|order| lowest(&fence, &order.to_string()) >= order));
    }
}

#[test]
fn a_damaged_file_is_refused_and_kept_but_a_line_cut_by_a_crash_is_no_damage() {
    let (_directory, path) = place();
    claim(&Fence::open(&path, 10).unwrap(), "a", 34);
    let good = fs::read_to_string(&path).unwrap();
    for bad in ["", "my notes\n", &good.replace("34", "3?"), &good.replace("fence 1", "fence 2")] {
        fs::write(&path, bad).unwrap();
        let error = Fence::<String>::open(&path, 10).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidData, "{bad:?}");
        assert!(error.to_string().contains("printer.fence: line"), "{error}");
        assert_eq!(fs::read_to_string(&path).unwrap(), bad);
    }
    for fine in [format!("{good}35 0"), good.replace('\n', "\r\n")] {
        fs::write(&path, fine).unwrap();
        claim(&Fence::open(&path, 10).unwrap(), "b", 7);
        let fence = Fence::open(&path, 10).unwrap();
        assert_eq!([lowest(&fence, "a"), lowest(&fence, "b")], [34, 7]);
    }
}

#[tokio::test]
async fn no_claim_passes_while_the_file_cannot_be_written() {
    let (directory, path) = place();
    let fence = Fence::open(&path, 10).unwrap();
    drop(fence.claim("a", token(33)).await.unwrap());
    fs::remove_dir_all(&directory).unwrap();
    for _ in 0..2 {
        let refusal = fence.claim("b", token(34)).await.unwrap_err();
        assert_eq!(refusal.io_error(), Some(ErrorKind::NotFound));
        assert!(refusal.to_string().contains("cannot write its file"), "{refusal}");
    }
    fs::create_dir(&directory).unwrap();
    drop(fence.claim("b", token(34)).await.unwrap());
    drop(fence);
    let fence = Fence::open(&path, 10).unwrap();
    assert_eq!([lowest(&fence, "a"), lowest(&fence, "b")], [33, 34]);
}

#[test]
fn a_fence_can_be_opened_again_at_once_while_another_thread_starts_programs() {
    let (_directory, path) = place();
    let start = || std::process::Command::new("true").status().unwrap();
    let starter = std::thread::spawn(move || (0..200).all(|_| start().success()));
    while !starter.is_finished() {
        drop(Fence::<String>::open(&path, 10).unwrap());
    }
    assert!(starter.join().unwrap());
}

#[test]
fn a_link_leads_to_the_same_fence_and_one_that_leads_nowhere_is_refused() {
    let ((_volume, path), (_container, link)) = (place(), place());
    std::os::unix::fs::symlink(&path, &link).unwrap();
    assert!(Fence::<String>::open(&link, 10).is_err());
    drop(Fence::<String>::open(&path, 10).unwrap());
    claim(&Fence::open(&link, 10).unwrap(), "a", 34);
    assert_eq!(lowest(&Fence::open(&path, 10).unwrap(), "a"), 34);
}
