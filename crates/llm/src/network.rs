//! The graph of one step: some tokens of each sequence of a batch go in, their keys and values go into the cache,
//! and each sequence's next logits come out.
//!
//! Everything between the products is `f32`, whatever the type of the weights.

use seamweld::graph::{Elementwise, Formula, Graph, Pick, Result, Size, Value};
use seamweld::{DType, Tensor};

use crate::cache::PAGE;
use crate::config::{Config, Family};
use crate::weights::Weights;

/// The inputs before the caches. Each is `i32`.
pub(crate) const INPUTS: [&str; 3] = ["ids", "places", "pages"];
/// What `places` says of each token: its position, and the page for its key and value.
pub(crate) const PLACE_WORDS: usize = 2;

pub(crate) struct Network {
    pub config: Config,
    pub weights: Weights,
    /// The type of the products' operands, and of the cache.
    pub dtype: DType,
    /// Whether a page holds its keys with the positions innermost, as a processor's products read them.
    pub has_turned_keys: bool,
}

/// A graph being built.
struct Step<'a> {
    network: &'a Network,
    config: &'a Config,
    graph: Graph,
    /// `[batch, tokens]`.
    positions: Value,
    /// `[batch, tokens]`: the page that each token is written to.
    destinations: Value,
    /// `[batch, pages]`: each sequence's pages in order.
    pages: Value,
    /// The cosines and sines that queries and keys are turned by.
    turns: Option<[Value; 2]>,
}

impl Network {
    /// The shapes of a page of keys and of a page of values.
    pub fn page_shapes(&self) -> [[usize; 3]; 2] {
        let Config { key_heads, head_size, .. } = self.config;
        let values = [key_heads, PAGE, head_size];
        [if self.has_turned_keys { [key_heads, head_size, PAGE] } else { values }, values]
    }

    /// The size of either.
    pub fn page_bytes(&self) -> usize {
        self.page_shapes()[0].iter().product::<usize>() * self.dtype.bytes()
    }

    /// The graph for inputs of these shapes. Its outputs are the caches, the logits and the likeliest tokens.
    pub fn build(&self, shapes: &[Vec<usize>]) -> Result<Graph> {
        let (config, mut graph) = (&self.config, Graph::new());
        // One token, or one sequence, is a case of its own, for which many loops fall away.
        let mut open = |name, length: usize| {
            let size = if length == 1 { Size::ONE } else { graph.symbol(name, length as i64) };
            graph.guards.less(&Size::ONE, &size);
            size
        };
        let (batch, tokens) = (open("batch", shapes[0][0]), open("tokens", shapes[0][1]));
        let (pages, capacity) = (
            graph.symbol("pages", shapes[2][1] as i64),
            graph.symbol("capacity", shapes[3][0] as i64),
        );
        let each = [batch.clone(), tokens.clone(), PLACE_WORDS.into()];
        let ids = graph.input(INPUTS[0], DType::I32, &each[..2])?;
        let places = graph.input(INPUTS[1], DType::I32, &each)?;
        let pages = graph.input(INPUTS[2], DType::I32, &[batch, pages])?;
        let (positions, destinations) = (graph.at(places, 2, 0)?, graph.at(places, 2, 1)?);
        let [ids, positions, destinations, pages] = [
            (ids, config.vocabulary.into()),
            (positions, config.context.into()),
            (destinations, capacity.clone()),
            (pages, capacity.clone()),
        ]
        .map(|(indices, extent)| below(&mut graph, indices, extent));
        let mut step = Step {
            network: self,
            config,
            graph,
            positions: positions?,
            destinations: destinations?,
            pages: pages?,
            turns: None,
        };
        step.turns = step.angles()?;
        let mut x = step.embed(ids?)?;
        for layer in 0..config.windows.len() {
            let [keys, values] = [0, 1].map(|side| {
                let shape = Vec::from_iter(
                    [capacity.clone()].into_iter().chain(self.page_shapes()[side].map(Size::from)),
                );
                step.graph.input(cache_name(2 * layer + side), self.dtype, &shape)
            });
            x = step.layer(x, layer, [keys?, values?])?;
        }
        let last = step.graph.at(x, 1, tokens - 1)?;
        let logits = step.head(last)?;
        let mut graph = step.graph;
        let best =
            graph.sort(logits, 1, true, Size::ONE).and_then(|best| graph.cast(best, DType::I32))?;
        graph.output("logits", logits);
        graph.output("best", best);
        Ok(graph)
    }
}

/// `indices`, which the engine keeps in range. Clamping them shows that, so no step has to wait for a check.
fn below(graph: &mut Graph, indices: Value, extent: Size) -> Result<Value> {
    graph.build(indices.maximum(0).minimum(extent - 1))
}

pub(crate) fn cache_name(index: usize) -> String {
    format!("layer{}/{}", index / 2, ["keys", "values"][index % 2])
}

impl Step<'_> {
    fn is_gpt2(&self) -> bool {
        self.config.family == Family::Gpt2
    }

    fn weight(&mut self, name: &str, shape: &[usize]) -> Result<Value> {
        self.graph.constant(self.network.weights.get(name, shape)?)
    }

    fn vector(&mut self, name: &str, length: usize) -> Result<Value> {
        self.weight(name, &[length]).and_then(|vector| self.graph.cast(vector, DType::F32))
    }

    fn embeddings(&mut self) -> Result<Value> {
        let name = if self.is_gpt2() { "wte.weight" } else { "embed_tokens.weight" };
        self.weight(name, &[self.config.vocabulary, self.config.width])
    }

    fn embed(&mut self, ids: Value) -> Result<Value> {
        self.graph.set_origin("embedding".into());
        let mut x =
            self.embeddings().and_then(|table| self.graph.take(table, 0, ids))?.cast(DType::F32);
        if self.is_gpt2() {
            let table = self.weight("wpe.weight", &[self.config.context, self.config.width])?;
            x = x + self.graph.take(table, 0, self.positions)?.cast(DType::F32);
        }
        self.graph.build(x)
    }

    fn head(&mut self, x: Value) -> Result<Value> {
        self.graph.set_origin("head".into());
        let Config { vocabulary, width, is_tied, .. } = *self.config;
        let x = self.norm(x, if self.is_gpt2() { "ln_f" } else { "norm" }, width)?;
        let table = if is_tied {
            self.embeddings()?
        } else {
            self.weight("lm_head.weight", &[vocabulary, width])?
        };
        self.graph.transpose(table, 0, 1).and_then(|weights| self.product(x, weights))
    }

    fn layer(&mut self, x: Value, layer: usize, caches: [Value; 2]) -> Result<Value> {
        let Config { width, hidden, heads, head_size, activation, .. } = *self.config;
        let (prefix, parts) = match self.is_gpt2() {
            true => ("h", ["ln_1", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj"]),
            false => (
                "layers",
                [
                    "input_layernorm",
                    "self_attn.o_proj",
                    "post_attention_layernorm",
                    "mlp.gate_proj",
                    "mlp.down_proj",
                ],
            ),
        };
        let prefix = format!("{prefix}.{layer}");
        let [first_norm, output, second_norm, gate, down] =
            parts.map(|part| format!("{prefix}.{part}"));
        self.graph.set_origin(format!("layer{layer}/attention").into());
        let normal = self.norm(x, &first_norm, width)?;
        let [query, key, value] = self.project(normal, &prefix)?;
        let caches = [
            self.store(caches[0], key, self.network.has_turned_keys)?,
            self.store(caches[1], value, false)?,
        ];
        let attended = self.attend(query, caches, self.config.windows[layer])?;
        let x = x + self.linear(attended, &output, [heads * head_size, width])?;
        let x = self.graph.build(x)?;

        self.graph.set_origin(format!("layer{layer}/feed_forward").into());
        let normal = self.norm(x, &second_norm, width)?;
        let mut inner = self
            .linear(normal, &gate, [width, hidden])
            .and_then(|gate| self.graph.apply(activation, gate))?;
        if !self.is_gpt2() {
            let up = self.linear(normal, &format!("{prefix}.mlp.up_proj"), [width, hidden])?;
            inner = self.graph.build(inner * up)?;
        }
        let x = x + self.linear(inner, &down, [hidden, width])?;
        self.graph.build(x)
    }

    /// The scaled queries, the keys and the values, each `[batch, tokens, heads, head size]`.
    fn project(&mut self, x: Value, prefix: &str) -> Result<[Value; 3]> {
        let Config { width, heads, key_heads, head_size, family, .. } = *self.config;
        let (dtype, scale) = (self.network.dtype, (head_size as f64).powf(-0.5));
        if self.is_gpt2() {
            let all = self.linear(x, &format!("{prefix}.attn.c_attn"), [width, 3 * width])?;
            let all = self.graph.reshape_axes(all, 2..3, &[3, heads, head_size].map(Size::from))?;
            let [query, key, value] = [0, 1, 2].map(|part| self.graph.at(all, 2, part));
            return Ok([self.graph.build((query? * scale).cast(dtype))?, key?, value?]);
        }
        let mut part = |letter: char, heads: usize| {
            let mut part = self.linear(
                x,
                &format!("{prefix}.self_attn.{letter}_proj"),
                [width, heads * head_size],
            )?;
            part = self.graph.unflatten(part, 2, heads)?;
            if letter == 'v' {
                return Ok(part);
            }
            if family == Family::Qwen3 {
                part = self.norm(part, &format!("{prefix}.self_attn.{letter}_norm"), head_size)?;
            }
            // With nothing after the joining of the halves, each is stored where it is computed.
            let [cos, sin] = self.turns.expect("only GPT-2 has no turns");
            let halves = self.graph.rotated_halves(part, cos, sin, false)?;
            let factor = if letter == 'q' { scale } else { 1.0 };
            let [first, second] = halves.map(|half| self.graph.build((half * factor).cast(dtype)));
            match letter {
                'q' => self
                    .graph
                    .stack(&[first?, second?], 3)
                    .and_then(|both| self.graph.flatten(both, 3..5)),
                _ => self.graph.concat(&[first?, second?], 3),
            }
        };
        Ok([part('q', heads)?, part('k', key_heads)?, part('v', key_heads)?])
    }

    fn angles(&mut self) -> Result<Option<[Value; 2]>> {
        let (graph, Some(rotary)) = (&mut self.graph, &self.config.rotary) else { return Ok(None) };
        graph.set_origin("embedding".into());
        let frequencies = graph
            .constant(Tensor::from_slice(&[rotary.frequencies.len()], &rotary.frequencies)?)?;
        let angles = graph.place(self.positions, &[0, 1], 4)?.cast(DType::F32) * frequencies;
        let (cos, sin) = (
            graph.build(angles.clone().cos() * rotary.gain)?,
            graph.build(angles.sin() * rotary.gain)?,
        );
        Ok(Some([cos, sin]))
    }

    /// `cache` with each token's key or value written into its page, in place.
    fn store(&mut self, cache: Value, x: Value, is_turned: bool) -> Result<Value> {
        let graph = &mut self.graph;
        let line = graph.build(self.positions & (PAGE as i64 - 1))?;
        let indices = [graph.place(self.destinations, &[0, 1], 4)?, graph.place(line, &[0, 1], 4)?];
        let mut picks = [Pick::Index(0), Pick::Axis(2), Pick::Index(1), Pick::Axis(3)];
        picks[2..].rotate_left(is_turned.into());
        let updated = graph
            .cast(x, self.network.dtype)
            .and_then(|x| graph.scatter(cache, x, &picks, &indices, None))?;
        graph.update(cache, updated)?;
        Ok(updated)
    }

    /// Attention over the sequences' pages, as `[batch, tokens, heads * head size]`.
    fn attend(
        &mut self,
        query: Value,
        [keys, values]: [Value; 2],
        window: Option<usize>,
    ) -> Result<Value> {
        let graph = &mut self.graph;
        // The query heads that share their keys are just more rows: [batch, key heads, group, tokens, head size].

        let query = graph
            .unflatten(query, 2, self.config.key_heads)
            .and_then(|query| graph.permute(query, &[0, 2, 3, 1, 4]))?;
        let order = if self.network.has_turned_keys { [0, 2, 3, 1, 4] } else { [0, 2, 4, 1, 3] };
        let keys = graph.take(keys, 0, self.pages).and_then(|keys| graph.permute(keys, &order))?;
        let values = graph
            .take(values, 0, self.pages)
            .and_then(|values| graph.permute(values, &[0, 2, 1, 3, 4]))?;
        let [query, keys, values] = [query, keys, values].map(|x| graph.cast(x, DType::F32));
        let scores = graph.contract(query?, keys?, 2, 1)?;

        let count = graph.length(self.pages, 1)?;
        let places = graph
            .iota(&count * PAGE as i64)
            .and_then(|all| graph.reshape(all, &[count, PAGE.into()]))?;
        let age = graph.place(self.positions, &[0, 3], 6)? - places.cast(DType::I32);
        let is_visible =
            window.map_or(!age.clone().less(0), |window| age.cast(DType::U32).less(window as i64));
        let masked = graph.build(is_visible.select(scores, f64::NEG_INFINITY))?;
        let mixed = graph
            .softmax(masked, &[4, 5])
            .and_then(|weights| graph.contract(weights, values?, 2, 2))?;
        graph.permute(mixed, &[0, 3, 1, 2, 4]).and_then(|mixed| graph.flatten(mixed, 2..5))
    }

    /// A layer norm for GPT-2, and otherwise one by the root mean square.
    fn norm(&mut self, x: Value, name: &str, length: usize) -> Result<Value> {
        let (scale, axes, epsilon) = (
            self.vector(&format!("{name}.weight"), length)?,
            [self.graph.rank(x) - 1],
            self.config.epsilon,
        );
        if !self.is_gpt2() {
            return self.graph.rms_norm(x, &axes, Some(scale), epsilon);
        }
        let bias = self.vector(&format!("{name}.bias"), length)?;
        self.graph.layer_norm(x, &axes, Some(scale), Some(bias), epsilon)
    }

    fn linear(&mut self, x: Value, name: &str, [inputs, outputs]: [usize; 2]) -> Result<Value> {
        let (weights, bias) = (format!("{name}.weight"), format!("{name}.bias"));
        let weights = match self.is_gpt2() {
            true => self.weight(&weights, &[inputs, outputs])?,
            false => self
                .weight(&weights, &[outputs, inputs])
                .and_then(|weights| self.graph.transpose(weights, 0, 1))?,
        };
        let mut result = Formula::from(self.product(x, weights)?);
        if self.network.weights.has(&bias) {
            result = result + self.vector(&bias, outputs)?;
        }
        self.graph.build(result)
    }

    fn product(&mut self, x: Value, weights: Value) -> Result<Value> {
        let [x, weights] = [x, weights].map(|operand| self.graph.cast(operand, self.network.dtype));
        self.graph
            .contract(x?, weights?, 0, 1)
            .and_then(|product| self.graph.cast(product, DType::F32))
    }
}
