//! Reading the file by which an executor proves that a directory is its own.

use std::io::Read;

use super::{Place, ReadError, Shuffle, beneath};
use crate::limits::leases::PROOF_BYTES_MAX;
use crate::wire::Proof;

impl Shuffle {
    /// Blocks. No error quotes the file, since whoever asks has not authenticated.
    pub fn read_proof(&self, (disk, dir): &Place) -> Result<Proof, ReadError> {
        let path = self.disks[*disk].resolve()?.join(dir).join(Proof::FILE_NAME);
        let (file, _) = beneath::open_regular(&path)?;
        let mut bytes = Vec::new();
        let read = file.take(PROOF_BYTES_MAX + 1).read_to_end(&mut bytes);
        let proof = match read.map_err(|error| ReadError::of(&path, error))? as u64 {
            ..=PROOF_BYTES_MAX => Proof::decode(&bytes).map_err(|error| error.to_string()),
            _ => Err(format!("it is longer than the limit of {PROOF_BYTES_MAX} bytes")),
        };
        proof.map_err(|why| ReadError::Damaged { path, why })
    }
}
