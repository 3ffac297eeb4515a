//! Times calls on memory that stays on their device.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use seamweld_device::cuda::{Card, Stream};
use seamweld_graph::Literal;

use crate::{Buffer, Interrupt, Layout, Prepared, Result, RunError, TaskTime};

/// The inputs and outputs of a call. They serve any plan for the same graph and shapes.
pub(crate) struct Rig<'a> {
    inputs: Vec<Buffer>,
    outputs: Vec<Buffer>,
    interrupt: Option<Interrupt<'a>>,
}

impl<'a> Rig<'a> {
    /// `contents` gives the input at a position.
    pub fn new<'b>(
        prepared: &Prepared,
        interrupt: Option<Interrupt<'a>>,
        contents: impl Fn(usize) -> Cow<'b, [u8]>,
    ) -> Result<Self> {
        let zeros = |layout: &Layout| Buffer::zeros(prepared.card(), layout.bytes);
        let mut outputs: Vec<_> = prepared.outputs().iter().map(zeros).collect::<Result<_, _>>()?;
        let mut inputs = Vec::new();
        for (position, layout) in prepared.inputs().iter().enumerate() {
            let buffer = match prepared.updated_by(position) {
                Some(output) => &mut outputs[output],
                None => inputs.push_mut(zeros(layout)?),
            };
            buffer.assign(&contents(position))?;
        }
        Ok(Self { inputs, outputs, interrupt })
    }

    /// With inputs that are made up: every integer is `whole`, and floats vary between 0 and 1.
    pub fn made_up(
        prepared: &Prepared,
        interrupt: Option<Interrupt<'a>>,
        whole: i64,
    ) -> Result<Self> {
        const PERIOD: usize = 1021;
        Self::new(prepared, interrupt, |position| {
            let Layout { dtype, bytes, .. } = prepared.inputs()[position];
            let element = |index: usize| match dtype.is_float() {
                true => Literal::from_f64(dtype, (1 + index * 631 % PERIOD) as f64 / PERIOD as f64),
                false => Literal::from_i64(dtype, whole),
            };
            let period = (0..PERIOD).flat_map(|index| {
                element(index).bits.to_le_bytes().into_iter().take(dtype.bytes())
            });
            let mut contents = Vec::from_iter(period).repeat(bytes / (PERIOD * dtype.bytes()) + 1);
            contents.truncate(bytes);
            contents.into()
        })
    }

    /// The mean time of `count` calls in a row.
    pub fn time(&mut self, prepared: &Prepared, count: u32) -> Result<Duration> {
        let inputs = Vec::from_iter(&self.inputs);
        let (mut outputs, start) = (Vec::from_iter(&mut self.outputs), Instant::now());
        (0..count).try_for_each(|_| prepared.run_in(&inputs, &mut outputs, self.interrupt))?;
        wait_for(prepared.card())?;
        Ok(start.elapsed() / count)
    }

    /// How many calls in a row dwarf the reading of the clock, and the wait for a card.
    pub fn batch(&mut self, prepared: &Prepared) -> Result<u32> {
        const LONG_ENOUGH: Duration = Duration::from_millis(1);
        self.time(prepared, 1)?;
        let once = self.time(prepared, 1)?.max(Duration::from_micros(1));
        Ok(LONG_ENOUGH.div_duration_f64(once).ceil() as u32)
    }

    /// The time of a call, measured again and again for about this long. The shortest comes first.
    pub fn times(&mut self, prepared: &Prepared, budget: Duration) -> Result<Vec<Duration>> {
        let count = self.batch(prepared)?;
        let mut times = sample(budget, || self.time(prepared, count))?;
        times.sort();
        Ok(times)
    }

    /// The time of each launch in one call of a model without stages.
    pub fn launch_times(&mut self, prepared: &Prepared) -> Result<Vec<Duration>> {
        if prepared.card().is_none() {
            let mut own = self.inputs.iter().map(Buffer::on_host);
            let input = |position| {
                prepared
                    .updated_by(position)
                    .map_or_else(|| own.next(), |_| None)
                    .unwrap_or_default()
            };
            let inputs = Vec::from_iter((0..prepared.inputs().len()).map(input));
            let outputs = &mut Vec::from_iter(self.outputs.iter_mut().map(Buffer::on_host_mut));
            return prepared.launch_times(&inputs, outputs, self.interrupt);
        }
        let tasks = prepared
            .trace_in(&Vec::from_iter(&self.inputs), &mut Vec::from_iter(&mut self.outputs))?;
        Ok(times_of_launches(&tasks, prepared.kernel_count()))
    }
}

impl Prepared {
    /// Runs one without stages, and times each launch. Tasks are traced only where that is the only way, since it costs more.
    pub(crate) fn launch_times(
        &self,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        interrupt: Option<Interrupt>,
    ) -> Result<Vec<Duration>> {
        let count = self.kernel_count();
        if self.card().is_some() || self.launch_count() < count {
            return Ok(times_of_launches(&self.trace(inputs, outputs, interrupt)?, count));
        }
        let mut ends = Vec::with_capacity(count + 1);
        ends.push(Instant::now());
        self.run_observed(inputs, outputs, interrupt, |_| ends.push(Instant::now()))?;
        Ok(ends.windows(2).map(|pair| pair[1] - pair[0]).collect())
    }
}

/// Waits for the work on a card's buffers.
pub(crate) fn wait_for(card: Option<&'static Card>) -> Result<(), RunError> {
    card.map_or(Ok(()), |card| Ok(card.enter()?.wait_for(Stream::DEFAULT)?))
}

/// At least three measurements, and more until they have taken this long.
pub(crate) fn sample<T>(
    budget: Duration,
    mut measure: impl FnMut() -> Result<T>,
) -> Result<Vec<T>> {
    const MOST: usize = 200;
    let (start, mut samples) = (Instant::now(), Vec::new());
    while samples.len() < 3 || (start.elapsed() < budget && samples.len() < MOST) {
        samples.push(measure()?);
    }
    Ok(samples)
}

/// For each of the `count` launches of a plan, how much longer the call took for it. Where launches overlap, that is
/// from the end of those before it to its own.
fn times_of_launches(tasks: &[TaskTime], count: usize) -> Vec<Duration> {
    let mut spans = vec![[Duration::MAX, Duration::ZERO]; count];
    for TaskTime { launch, times: [claimed, _, ended], .. } in tasks {
        let [start, end] = spans[*launch];
        spans[*launch] = [start.min(*claimed), end.max(*ended)];
    }
    let mut done = Duration::ZERO;
    let time = |[start, end]: [Duration; 2]| {
        let time = end.saturating_sub(start.max(done));
        done = done.max(end);
        time
    };
    spans.into_iter().map(time).collect()
}
