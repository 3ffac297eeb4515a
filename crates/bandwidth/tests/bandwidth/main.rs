//! The language and the presets on described machines, and the executors on this one.

mod described;
mod hardware;
mod language;
mod presets;
mod topology;
