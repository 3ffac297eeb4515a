//! The schedule of a loop's body, which on a GPU may be that of the whole loop.

use seamweld_fuse::{Products, fuse};
use seamweld_graph::{Error, Graph, Recurrence};

use crate::{Context, Machine, Schedule, assemble, gpu, schedule};

/// As [`schedule`] for all the outputs of a loop's body. Where that pays, one launch makes all its
/// [trips](Schedule::trips).
pub fn schedule_loop(
    graph: &Graph,
    hints: &[i64],
    recurrence: &Recurrence,
    machine: &Machine,
) -> Result<Schedule, Error> {
    let outputs = Vec::from_iter(0..graph.outputs().len());
    let products = Products { keeps_weights: true, ..machine.products() };
    // Products that are too large to be spelled out are no small loop either.
    let Some((gpu, Ok(fused))) =
        machine.gpu.map(|gpu| (gpu, fuse(graph, hints, &outputs, products)))
    else {
        return schedule(graph, hints, &outputs, machine);
    };
    let mut context = Context::new(machine, &fused);
    let Some(recipe) = gpu::whole_loop(&fused, recurrence, gpu, &mut context) else {
        let mut one_trip = schedule(graph, hints, &outputs, machine)?;
        // It must not serve sizes for which the answer would differ, since their sums have another order.
        context
            .guards
            .recorded()
            .iter()
            .for_each(|guard| one_trip.graph.guards.record(guard.clone()));
        return Ok(one_trip);
    };
    let mut whole = assemble(fused, context, Some(recipe), &mut |_| machine.tuning.candidate)?;
    for buffer in
        whole.buffers.iter_mut().filter(|own| gpu::has_a_part_for_each_trip(&own.home, recurrence))
    {
        buffer.bytes = &buffer.bytes * &recurrence.trips;
    }
    // What it leaves in memory is no value of one trip.
    whole.launches.iter_mut().for_each(|launch| launch.completes.clear());
    Ok(Schedule { trips: Some(recurrence.trips.clone()), ..whole })
}
