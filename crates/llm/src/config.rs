//! What `config.json` says of a model. A field that would change its results and is not understood is refused.

use seamweld::Result;
use seamweld::graph::Function;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::rotary::Rotary;
use crate::source::{CONFIG, Source};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Family {
    Llama,
    /// Llama, with a norm on each head of the queries and keys.
    Qwen3,
    Gpt2,
}

pub(crate) struct Config {
    pub family: Family,
    pub width: usize,
    pub hidden: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub head_size: usize,
    pub vocabulary: usize,
    /// The most tokens of one sequence.
    pub context: usize,
    pub epsilon: f64,
    pub activation: Function,
    pub is_tied: bool,
    pub rotary: Option<Rotary>,
    /// For each layer, how many tokens a query sees, if not all.
    pub windows: Vec<Option<usize>>,
    pub stop_tokens: Value,
}

/// A JSON object. A null counts as absent.
pub(crate) struct Fields<'a> {
    pub source: &'a Source,
    pub fields: Map<String, Value>,
}

impl Fields<'_> {
    pub fn optional<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let value = self.fields.get(name).cloned().unwrap_or_default();
        serde_json::from_value(value)
            .map_err(|cause| self.source.invalid(CONFIG, format!("{name}: {cause}")))
    }

    pub fn required<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        self.optional(name)?
            .ok_or_else(|| self.source.invalid(CONFIG, format!("{name} is missing")))
    }

    fn count(&self, name: &str, default: Option<usize>) -> Result<usize> {
        match self.optional(name)?.or(default).map_or_else(|| self.required(name), Ok)? {
            count @ 1..=0x100_0000 => Ok(count),
            count => Err(self.source.invalid(CONFIG, format!("{name} cannot be {count}"))),
        }
    }

    fn layers(&self, name: &str) -> Result<usize> {
        const MOST: usize = 4096;
        match self.count(name, None)? {
            count @ ..=MOST => Ok(count),
            count => Err(self.refuse(name, format_args!("{count} (over {MOST})"))),
        }
    }

    /// Refuses a field that is present and not `usual`.
    pub fn only(&self, name: &str, usual: Value) -> Result<()> {
        match self.fields.get(name) {
            Some(value)
                if !value.is_null()
                    && *value != usual
                    && (value.as_f64().is_none() || value.as_f64() != usual.as_f64()) =>
            {
                Err(self.refuse(name, value))
            }
            _ => Ok(()),
        }
    }

    pub fn refuse(&self, name: &str, value: impl std::fmt::Display) -> seamweld::Error {
        crate::unsupported(format!(
            "{}: {name} = {value} is not supported",
            self.source.folder().join(CONFIG).display()
        ))
    }

    fn activation(&self, name: &str, default: &str) -> Result<Function> {
        match self.optional::<String>(name)?.as_deref().unwrap_or(default) {
            "silu" | "swish" => Ok(Function::Swish { alpha: 1.0 }),
            "gelu" => Ok(Function::Gelu),
            "gelu_new" | "gelu_pytorch_tanh" => Ok(Function::GeluTanh),
            "relu" => Ok(Function::Relu),
            other => Err(self.refuse(name, other)),
        }
    }
}

impl Config {
    pub fn read(source: &Source) -> Result<Self> {
        let fields =
            Fields { source, fields: source.json(CONFIG)?.ok_or_else(|| source.missing(CONFIG))? };
        fields.only("quantization_config", Value::Null)?;
        fields.only("is_causal", json!(true))?;
        let config = match fields.required::<String>("model_type")?.as_str() {
            kind @ ("llama" | "mistral" | "qwen2" | "qwen3") => Self::llama(&fields, kind)?,
            "gpt2" => Self::gpt2(&fields)?,
            other => {
                return Err(fields.refuse(
                    "model_type",
                    format_args!("{other} (not gpt2, llama, mistral, qwen2 or qwen3)"),
                ));
            }
        };
        let heads = fields.optional::<Vec<String>>("architectures")?.unwrap_or_default();
        if let Some(other) =
            heads.iter().find(|name| !name.ends_with("ForCausalLM") && !name.ends_with("Model"))
        {
            return Err(fields.refuse("architectures", other));
        }
        if !config.heads.is_multiple_of(config.key_heads) || config.head_size == 0 {
            return Err(source.invalid(CONFIG, "the numbers of heads do not divide"));
        }
        Ok(Self { stop_tokens: fields.optional("eos_token_id")?.unwrap_or_default(), ..config })
    }

    fn llama(fields: &Fields, kind: &str) -> Result<Self> {
        let (width, heads) =
            (fields.count("hidden_size", None)?, fields.count("num_attention_heads", None)?);
        let head_size =
            fields.count("head_dim", Some(if kind == "qwen3" { 128 } else { width / heads }))?;
        let context = fields.count("max_position_embeddings", None)?;
        Ok(Self {
            family: if kind == "qwen3" { Family::Qwen3 } else { Family::Llama },
            width,
            hidden: fields.count("intermediate_size", None)?,
            heads,
            key_heads: fields.count("num_key_value_heads", Some(heads))?,
            head_size,
            vocabulary: fields.count("vocab_size", None)?,
            context,
            epsilon: fields.optional("rms_norm_eps")?.unwrap_or(1e-6),
            activation: fields.activation("hidden_act", "silu")?,
            is_tied: fields.optional("tie_word_embeddings")?.unwrap_or(false),
            rotary: Some(Rotary::read(fields, head_size, context)?),
            windows: windows(fields, kind)?,
            stop_tokens: Value::Null,
        })
    }

    fn gpt2(fields: &Fields) -> Result<Self> {
        fields.only("scale_attn_weights", json!(true))?;
        fields.only("scale_attn_by_inverse_layer_idx", json!(false))?;
        let (width, heads) = (fields.count("n_embd", None)?, fields.count("n_head", None)?);
        Ok(Self {
            family: Family::Gpt2,
            width,
            hidden: fields.count("n_inner", Some(4 * width))?,
            heads,
            key_heads: heads,
            head_size: width / heads,
            vocabulary: fields.count("vocab_size", None)?,
            context: fields.count("n_positions", None)?,
            epsilon: fields.optional("layer_norm_epsilon")?.unwrap_or(1e-5),
            activation: fields.activation("activation_function", "gelu_new")?,
            is_tied: fields.optional("tie_word_embeddings")?.unwrap_or(true),
            rotary: None,
            windows: vec![None; fields.layers("n_layer")?],
            stop_tokens: Value::Null,
        })
    }
}

fn windows(fields: &Fields, kind: &str) -> Result<Vec<Option<usize>>> {
    let layers = fields.layers("num_hidden_layers")?;
    let window = if fields.fields.contains_key("sliding_window") {
        fields.optional("sliding_window")?
    } else {
        Some(4096)
    };
    match kind {
        "mistral" => return Ok(vec![window; layers]),
        "qwen2" | "qwen3" if fields.optional("use_sliding_window")? == Some(true) => {}
        _ => return Ok(vec![None; layers]),
    }
    let Some(kinds) =
        fields.optional::<Vec<String>>("layer_types")?.filter(|kinds| kinds.len() == layers)
    else {
        let first = fields.optional("max_window_layers")?.unwrap_or(28);
        return Ok((0..layers).map(|layer| window.filter(|_| layer >= first)).collect());
    };
    let own = |kind: &String| match kind.as_str() {
        "full_attention" => Ok(None),
        "sliding_attention" => Ok(window),
        other => Err(fields.refuse("layer_types", other)),
    };
    kinds.iter().map(own).collect()
}
