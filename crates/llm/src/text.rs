//! Between text and tokens: the tokenizer and the chat template.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind};
use seamweld::{Error, Result};
use serde::Serialize;
use serde_json::{Map, Value, json};
use tokenizers::{DecodeOptions, DecodeStream, EncodeOptions, Override, Tokenizer};

use crate::source::{Source, TEMPLATE, TOKENIZER, TOKENIZER_CONFIG};

/// One turn of a chat.
#[derive(Clone, Debug, Serialize)]
pub struct Message {
    /// `system`, `user` or `assistant`.
    pub role: String,
    /// What is said.
    pub content: String,
}

/// What a model continues.
#[derive(Clone, Debug)]
pub enum Prompt {
    /// Text as it is.
    Raw(String),
    /// A chat, through the model's template. A model that has none gets the contents, a line each.
    Chat(Vec<Message>),
}

impl Prompt {
    /// A chat of one message from the user.
    pub fn user(text: impl Into<String>) -> Self {
        Self::Chat(vec![Message { role: "user".into(), content: text.into() }])
    }
}

pub(crate) struct Text {
    tokenizer: Tokenizer,
    template: Option<String>,
    /// The special tokens by role, such as `bos_token`.
    specials: Map<String, Value>,
}

impl Text {
    /// `None` for a model that has no tokenizer.
    pub fn read(source: &Source) -> Result<Option<Self>> {
        let Some(json) = source.text(TOKENIZER)? else { return Ok(None) };
        let tokenizer =
            tokenizers::from_str(&json).map_err(|cause| source.invalid(TOKENIZER, cause))?;
        let config: Map<String, Value> = source.json(TOKENIZER_CONFIG)?.unwrap_or_default();
        let template = config.get("chat_template").and_then(|template| match template {
            Value::Array(named) => {
                named.iter().find(|own| own["name"] == "default")?["template"].as_str()
            }
            plain => plain.as_str(),
        });
        let template = source.text(TEMPLATE)?.or(template.map(str::to_owned));
        let specials =
            config.iter().filter(|(name, token)| name.ends_with("_token") && !token.is_null());
        let specials = specials
            .map(|(name, token)| (name.clone(), token.get("content").unwrap_or(token).clone()));
        Ok(Some(Self { tokenizer, template, specials: specials.collect() }))
    }

    pub fn encode(&self, prompt: &Prompt) -> Result<Vec<u32>> {
        let tokens = match (prompt, &self.template) {
            (Prompt::Raw(text), _) => self.tokens(text, true)?,
            (Prompt::Chat(messages), Some(template)) => {
                self.tokens(&self.render(template, messages)?, false)?
            }
            (Prompt::Chat(messages), None) => self.tokens(
                &Vec::from_iter(messages.iter().map(|own| &*own.content)).join("\n"),
                true,
            )?,
        };
        // There must be something to continue, and models are trained on texts that follow one of these.
        let start =
            ["bos_token", "eos_token"].iter().find_map(|role| self.specials.get(*role)?.as_str());
        start.filter(|_| tokens.is_empty()).map_or(Ok(tokens), |start| self.tokens(start, false))
    }

    /// The text of tokens that follow `prompt`, as they come.
    pub fn stream(&self, prompt: &[u32]) -> DecodeStream {
        let context = prompt[prompt.len().saturating_sub(4)..].to_vec();
        DecodeStream::new(self.tokenizer.clone(), context, DecodeOptions::default())
    }

    fn tokens(&self, text: &str, add_special_tokens: bool) -> Result<Vec<u32>> {
        let mut options = EncodeOptions::default();
        (options.add_special_tokens, options.padding, options.truncation) =
            (add_special_tokens, Override::Off, Override::Off);
        let encodings = self.tokenizer.encode(text, &options).wait().map_err(tokenizer_error)?;
        Ok(encodings.iter().flat_map(|encoding| encoding.ids()).copied().collect())
    }

    fn render(&self, template: &str, messages: &[Message]) -> Result<String> {
        /// A template comes with the model, and must not run for ever.
        const MOST_INSTRUCTIONS: u64 = 10_000_000;
        let failed =
            |cause: minijinja::Error| Error::invalid(format!("the chat template fails: {cause}"));
        let mut environment = Environment::new();
        environment.set_syntax(
            SyntaxConfig::builder()
                .trim_blocks(true)
                .lstrip_blocks(true)
                .build()
                .map_err(failed)?,
        );
        environment.set_fuel(Some(MOST_INSTRUCTIONS));
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| {
            Err::<(), _>(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        let mut context = self.specials.clone();
        context.extend([
            ("messages".into(), json!(messages)),
            ("add_generation_prompt".into(), json!(true)),
        ]);
        environment.render_str(template, Serde(context)).map_err(failed)
    }
}

pub(crate) fn tokenizer_error(cause: tokenizers::Error) -> Error {
    Error::invalid(format!("the tokenizer fails: {cause}"))
}
