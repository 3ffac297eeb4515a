//! The winners of past tuning, in a file that any number of processes share.
//!
//! The file is a hash table of a fixed size, so it needs no lock and cannot grow. An entry is a choice and a digest
//! of that choice with its key. A damaged or half-written entry thus matches no key, and is as good as none.

use std::collections::HashMap;
use std::env;
use std::fs::{self, File};
use std::hash::Hash;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Mutex;

use seamweld_runtime::digest;

use crate::lock;

const BUCKETS: u128 = 8192;
const ENTRIES_A_BUCKET: usize = 8;

type Entry = [u8; 16];
type Bucket = [Entry; ENTRIES_A_BUCKET];

/// What was tuned, and on which device.
pub(crate) type Key = u128;

/// The file in which tuning remembers its winners: `tuning` in `SEAMWELD_CACHE`, or else in the user's cache folder.
pub fn tuning_cache() -> Option<PathBuf> {
    let folder = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
    let usual = || {
        Some(
            folder("XDG_CACHE_HOME")
                .or(env::home_dir().map(|home| home.join(".cache")))?
                .join("seamweld"),
        )
    };
    Some(folder("SEAMWELD_CACHE").or_else(usual)?.join("tuning"))
}

/// The winners on one device.
pub(crate) struct Winners {
    device: u128,
    path: Option<PathBuf>,
    /// Those that have been met. They serve even if the file cannot be written.
    met: Mutex<HashMap<Key, u8>>,
}

impl Winners {
    /// `device` is all that decides how fast a candidate is, apart from what is tuned.
    pub fn new(device: impl Hash, path: Option<PathBuf>) -> Self {
        Self { device: digest((env!("CARGO_PKG_VERSION"), device)), path, met: <_>::default() }
    }

    pub fn key(&self, subject: impl Hash) -> Key {
        digest((self.device, subject))
    }

    /// The number of the candidate that won.
    pub fn get(&self, key: Key) -> Option<usize> {
        let known = lock(&self.met).get(&key).copied();
        let choice = known.or_else(|| {
            let bucket =
                read(&File::open(self.path.as_ref().filter(|path| path.is_file())?).ok()?, key);
            let choice = bucket.iter().find(|own| holds(own, key))?[0];
            Some(*lock(&self.met).entry(key).or_insert(choice))
        });
        choice.map(usize::from)
    }

    pub fn insert(&self, key: Key, choice: usize) {
        lock(&self.met).insert(key, choice as u8);
        // A cache that cannot be written only costs the next process its time.
        _ = self.write(key, choice as u8);
    }

    /// Takes the key's own entry, or else an empty one, or else one that the key picks.
    fn write(&self, key: Key, choice: u8) -> io::Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        file.set_len(BUCKETS as u64 * size_of::<Bucket>() as u64)?;
        let (bucket, picked) = (read(&file, key), (key / BUCKETS) as usize % ENTRIES_A_BUCKET);
        // Keys start at different entries, so two processes rarely take the same empty one.
        let mut order = (0..ENTRIES_A_BUCKET).map(|step| (picked + step) % ENTRIES_A_BUCKET);
        let own = bucket.iter().position(|own| holds(own, key));
        let place = own
            .or_else(|| order.find(|place| bucket[*place] == Entry::default()))
            .unwrap_or(picked);
        file.write_all_at(&entry(key, choice), start(key) + (place * size_of::<Entry>()) as u64)
    }
}

fn entry(key: Key, choice: u8) -> Entry {
    (digest((key, choice)) << 8 | u128::from(choice)).to_le_bytes()
}

fn holds(found: &Entry, key: Key) -> bool {
    *found == entry(key, found[0])
}

fn start(key: Key) -> u64 {
    (key % BUCKETS) as u64 * size_of::<Bucket>() as u64
}

/// What cannot be read is empty.
fn read(file: &File, key: Key) -> Bucket {
    let mut bucket = Bucket::default();
    _ = file.read_exact_at(bucket.as_flattened_mut(), start(key));
    bucket
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::thread;

    use super::*;

    fn open(folder: &Path) -> Winners {
        Winners::new("a device", Some(folder.join("new/tuning")))
    }

    fn fill(folder: &Path, subjects: impl Iterator<Item = usize>) {
        let winners = open(folder);
        subjects.for_each(|subject| winners.insert(winners.key(subject), subject % 7));
    }

    /// How many of the first `count` a new reader finds. None may be wrong.
    fn found(folder: &Path, count: usize) -> usize {
        let winners = open(folder);
        let choice = |subject| {
            winners.get(winners.key(subject)).inspect(|own| assert_eq!(*own, subject % 7))
        };
        (0..count).filter_map(choice).count()
    }

    #[test]
    fn winners_are_kept_for_their_own_device() {
        let folder = tempfile::tempdir().unwrap();
        fill(folder.path(), 0..1000);
        assert_eq!(found(folder.path(), 2000), 1000);
        let other = Winners::new("another", Some(folder.path().join("new/tuning")));
        assert_eq!(other.get(other.key(1_usize)), None);
    }

    #[test]
    fn writers_at_once_keep_each_others_entries() {
        let folder = tempfile::tempdir().unwrap();
        let folder = folder.path();
        thread::scope(|scope| {
            (0..8).for_each(|first| _ = scope.spawn(move || fill(folder, (first..4000).step_by(8))))
        });
        assert!(found(folder, 4000) >= 3995);
    }

    #[test]
    fn a_full_cache_keeps_its_size_and_takes_new_winners() {
        let folder = tempfile::tempdir().unwrap();
        fill(folder.path(), (0..100_000).rev());
        assert_eq!(fs::metadata(folder.path().join("new/tuning")).unwrap().len(), 1 << 20);
        assert!(found(folder.path(), 100) >= 95);
    }

    #[test]
    fn damage_loses_entries_and_changes_none() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/tuning");
        fill(folder.path(), 0..1000);
        let whole = fs::read(&path).unwrap();
        let flipped = |place: usize| {
            Vec::from_iter(
                whole.iter().enumerate().map(|(at, byte)| byte ^ u8::from(at % 16 == place)),
            )
        };
        for damaged in [flipped(0), flipped(9), Vec::new(), b"text".to_vec(), vec![0xff; 3 << 20]] {
            fs::write(&path, damaged).unwrap();
            assert_eq!(found(folder.path(), 1000), 0);
            fill(folder.path(), 0..10);
            assert_eq!(
                (found(folder.path(), 10), fs::metadata(&path).unwrap().len()),
                (10, 1 << 20)
            );
        }
    }

    #[test]
    fn a_cache_that_cannot_be_written_still_serves_its_process() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("new"), "no folder").unwrap();
        let winners = open(folder.path());
        winners.insert(5, 3);
        assert_eq!((winners.get(5), open(folder.path()).get(5)), (Some(3), None));
    }
}
