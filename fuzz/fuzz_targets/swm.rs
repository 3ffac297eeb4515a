//! A `.swm` file is refused, or gives a graph that can be saved. The checksum of its description is put right first.

#![no_main]

use seamweld_graph::swm;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut bytes = bytes.to_vec();
    if let Some((header, rest)) = bytes.split_first_chunk_mut::<24>() {
        let length = usize::from_le_bytes(*header.last_chunk().unwrap()).min(rest.len());
        header[12..16].copy_from_slice(&crc32fast::hash(&rest[..length]).to_le_bytes());
        header[16..].copy_from_slice(&length.to_le_bytes());
    }
    if let Ok((graph, extras)) = swm::from_bytes(bytes.into()) {
        swm::save(&graph, &extras, std::io::sink()).unwrap();
    }
});
