//! The map outputs of each executor, opened once and for all when it registers.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::Path;

/// A block's place on disk.
#[derive(Clone, Copy)]
pub struct Block {
    pub file: &'static File,
    pub offset: u64,
    pub len: usize,
}

#[derive(Default)]
pub struct Shuffles {
    executors: HashMap<Vec<u8>, Executor>,
}

impl Shuffles {
    pub fn register(&mut self, id: &[u8], dirs: &[&Path]) -> io::Result<()> {
        if !self.executors.contains_key(id) {
            self.executors.insert(id.to_vec(), Executor::load(dirs)?);
        }
        Ok(())
    }

    pub fn executor(&self, id: &[u8]) -> &Executor {
        &self.executors[id]
    }
}

/// The outputs of shuffle 0, each at its map's id.
#[derive(Default)]
pub struct Executor {
    maps: Vec<MapOutput>,
}

#[derive(Clone, Default)]
struct MapOutput {
    data: Option<&'static File>,
    offsets: Vec<u64>,
}

impl Executor {
    pub fn block(&self, map: usize, reducer: usize) -> Block {
        let MapOutput { data, offsets } = &self.maps[map];
        let (offset, end) = (offsets[reducer], offsets[reducer + 1]);
        Block { file: data.expect("the map has a data file"), offset, len: (end - offset) as usize }
    }

    fn load(dirs: &[&Path]) -> io::Result<Self> {
        let mut executor = Self::default();
        for dir in dirs {
            for sub_dir in fs::read_dir(dir)? {
                for file in fs::read_dir(sub_dir?.path())? {
                    executor.add(&file?.path())?;
                }
            }
        }
        Ok(executor)
    }

    fn add(&mut self, path: &Path) -> io::Result<()> {
        let Some((map, extension)) = parse_name(path) else { return Ok(()) };
        self.maps.resize(self.maps.len().max(map + 1), MapOutput::default());
        match extension {
            "data" => self.maps[map].data = Some(Box::leak(Box::new(File::open(path)?))),
            "index" => {
                let index = fs::read(path)?;
                let entries = index.as_chunks().0.iter().copied();
                self.maps[map].offsets = entries.map(u64::from_be_bytes).collect();
            }
            _ => {}
        }
        Ok(())
    }
}

fn parse_name(path: &Path) -> Option<(usize, &str)> {
    let name = path.file_name()?.to_str()?;
    let (map, extension) = name.strip_prefix("shuffle_0_")?.split_once("_0.")?;
    Some((map.parse().ok()?, extension))
}
