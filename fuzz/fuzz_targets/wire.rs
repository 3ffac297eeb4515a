//! A stranger's bytes are refused, or decode to values that encode as they decode.

#![no_main]

use seamweld_transfer::fuzzing::{Answer, Envelope, Greeting, Preamble, Ticket, decode, frame};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(envelope) = Envelope::decode(bytes) {
        assert_eq!(Envelope::decode(&frame(&envelope)[4..]), Ok(envelope));
    }
    if let Ok(answer) = decode::<Answer>(bytes) {
        assert_eq!(decode(&frame(&answer)[4..]), Ok(answer));
    }
    _ = (
        Ticket::decode(bytes),
        decode::<Greeting>(bytes),
        bytes.first_chunk().map(Preamble::decode),
    );
});
