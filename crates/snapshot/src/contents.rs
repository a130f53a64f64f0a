//! Hashes and copies a file's contents. A hole costs no time, and stays a hole.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use sha2::{Digest, Sha256, Sha512_256};

use crate::platform;
use crate::tree::Hash;

/// A command can make a sparse file of any size in an instant.
pub const LARGE: u64 = 32 << 20;
const BLOCK: usize = 64 << 10;
const PAGE: usize = 4 << 10;
static ZEROS: [u8; BLOCK] = [0; BLOCK];

pub fn hash(bytes: &[u8]) -> Hash {
    Sha256::digest(bytes).into()
}

pub fn read_whole(file: File, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(most + 1).read_to_end(&mut bytes)?;
    (bytes.len() as u64 <= most).then_some(bytes).ok_or_else(|| io::ErrorKind::FileTooLarge.into())
}

/// No more than `size` bytes, since the file may be growing.
pub fn read_start(file: &File, size: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(size).read_to_end(&mut bytes).map(|_| bytes)
}

/// Takes at most `size` bytes from the start, since the file may be growing. Returns how many came, and their hash.
///
/// That is their SHA-256, unless a [`LARGE`] file has whole blocks of zeros. Then it is the SHA-512/256 of the other
/// blocks' SHA-256, of where the zeros end, and of the size. A second function keeps it from being any other file's.
pub fn copy_hashing(source: &File, size: u64, sink: Option<&File>) -> io::Result<(u64, Hash)> {
    let (mut data, mut layout, mut expected, mut has_zeros) = (Sha256::new(), Sha512_256::new(), 0, false);
    let length = for_each_block(source, size, &mut |offset, block| {
        if size <= LARGE || block != ZEROS {
            if offset != expected {
                layout.update([expected.to_le_bytes(), offset.to_le_bytes()].concat());
                has_zeros = true;
            }
            data.update(block);
            expected = offset + block.len() as u64;
        }
        sink.map_or(Ok(()), |sink| write_pages(sink, offset, block))
    })?;
    sink.map(|sink| sink.set_len(length)).transpose()?;
    let data: Hash = data.finalize().into();
    if has_zeros || expected != length {
        return Ok((length, layout.chain_update(data).chain_update(length.to_le_bytes()).finalize().into()));
    }
    Ok((length, data))
}

/// As 0.1.0 named every file.
pub fn plain_hash(mut source: &File) -> io::Result<Hash> {
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; BLOCK]);
    source.rewind()?;
    while let length @ 1.. = source.read(&mut buffer)? {
        hasher.update(&buffer[..length]);
    }
    Ok(hasher.finalize().into())
}

pub fn copy_sparsely(source: &File, size: u64, sink: &File) -> io::Result<()> {
    sink.set_len(for_each_block(source, size, &mut |offset, block| write_pages(sink, offset, block))?)
}

/// Blocks that lie wholly in a hole of a large file are left out. Returns the length.
fn for_each_block(
    mut source: &File,
    size: u64,
    each: &mut dyn FnMut(u64, &[u8]) -> io::Result<()>,
) -> io::Result<u64> {
    let (mut block, mut offset) = (Vec::with_capacity(BLOCK.min(size as usize)), 0);
    source.rewind()?;
    while offset < size {
        if size > LARGE {
            let data = platform::next_data(source, offset).unwrap_or(size).min(size);
            offset = source.seek(SeekFrom::Start(offset.max(data - data % BLOCK as u64)))?;
        }
        block.clear();
        if source.take((size - offset).min(BLOCK as u64)).read_to_end(&mut block)? == 0 {
            break;
        }
        each(offset, &block)?;
        offset += block.len() as u64;
    }
    Ok(offset)
}

/// Leaves out each page of zeros.
fn write_pages(mut sink: &File, mut offset: u64, block: &[u8]) -> io::Result<()> {
    let is_zero = |page: &[u8]| *page == ZEROS[..page.len()];
    let mut rest = block;
    while let Some(first) = rest.chunks(PAGE).next().map(is_zero) {
        let length: usize =
            rest.chunks(PAGE).take_while(|page| is_zero(page) == first).map(<[u8]>::len).sum();
        if !first {
            sink.seek(SeekFrom::Start(offset))?;
            sink.write_all(&rest[..length])?;
        }
        (rest, offset) = (&rest[length..], offset + length as u64);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hash_of(size: u64, pieces: &[(u64, &[u8])]) -> Hash {
        let mut file = tempfile::tempfile().expect("a file");
        file.set_len(size).expect("its size");
        for (offset, bytes) in pieces {
            file.seek(SeekFrom::Start(*offset)).and_then(|_| file.write_all(bytes)).expect("its bytes");
        }
        let copy = tempfile::tempfile().expect("a copy");
        let own = copy_hashing(&file, size, Some(&copy)).expect("a hash");
        assert_eq!(
            own,
            copy_hashing(&copy, u64::min(size, copy.metadata().expect("a size").len()), None)
                .expect("a hash")
        );
        own.1
    }

    #[test]
    fn a_hash_follows_the_bytes_and_not_the_holes() {
        let (size, block) = (LARGE * 2, BLOCK as u64);
        assert_eq!(hash_of(3, &[(1, b"a")]), hash(b"\0a\0"));
        assert_eq!(hash_of(size, &[(block, b"a")]), hash_of(size, &[(block, b"a"), (block * 5, &ZEROS)]));
        let all = [
            hash_of(size, &[]),
            hash_of(size + block, &[]),
            hash_of(size, &[(0, b"a")]),
            hash_of(size, &[(block, b"a")]),
            hash_of(size, &[(block * 2, b"a")]),
            hash_of(size, &[(size - 1, b"a")]),
        ];
        assert_eq!(std::collections::HashSet::from(all).len(), all.len());
    }
}
