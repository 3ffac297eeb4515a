//! Text generation with Llama-family models and GPT-2.
//!
//! A model is an ordinary graph, built from its configuration. Its keys and values live in pages that the graph
//! updates in place, and tokens are chosen on the device.
//!
//! ```no_run
//! use seamweld_llm::{LanguageModel, Prompt, Settings, Source};
//!
//! let source = Source::find("HuggingFaceTB/SmolLM2-135M-Instruct", "main", &|_| Ok(()))?;
//! let mut model = LanguageModel::load(&source, None, &seamweld::Options::default())?;
//! let prompt = model.encode(&Prompt::user("Why is the sky blue?"))?;
//! let answers = model.generate(&[prompt], &Settings::default(), &mut |_, text| Ok(print!("{text}")), None)?;
//! # Ok::<(), seamweld::Error>(())
//! ```

#![deny(unsafe_code)]

mod cache;
mod config;
mod engine;
mod generate;
mod hub;
mod network;
mod prefill;
mod rotary;
mod sampling;
mod source;
mod text;
mod weights;

pub use generate::{Completion, Finish, LanguageModel, Listener, Settings};
pub use hub::Progress;
pub use prefill::{PrefillServer, Served};
pub use sampling::Sampling;
pub use seamweld_transfer as transfer;
pub use source::Source;
pub use text::{Message, Prompt};

use seamweld::Error;

fn unsupported(message: impl Into<String>) -> Error {
    seamweld::graph::Error::unsupported(message).into()
}
