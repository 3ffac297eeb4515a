//! The tensor IR: graphs of a few primitives over symbolic sizes.
