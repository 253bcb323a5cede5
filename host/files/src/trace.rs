//! The node and pod tables, turned into the objects that they stand for.

use berth_engine::{MAX_GPUS, Timestamp, WHOLE_GPU_MILLI};
use berth_objects::{DEFAULT_NAMESPACE, GPU_MODEL_LABEL, machine_node, parse_node};
use serde_json::Value;

use super::table::{Row, Table};
use super::{Input, InputError};
use crate::row_pod::RowPod;
use crate::{Replicas, Workload};

const NODE_COLUMNS: [&str; 4] = ["sn", "cpu_milli", "memory_mib", "gpu"];
const POD_COLUMNS: [&str; 4] = ["name", "cpu_milli", "memory_mib", "num_gpu"];
const OPTIONAL_POD_COLUMNS: [&str; 11] = [
    "user",
    "movable",
    "time_limit",
    "gpu_milli",
    "gpu_spec",
    "tenant",
    "pods",
    "submit",
    "duration",
    "creation_time",
    "deletion_time",
];
const MAX_GANG: u64 = 1024;

pub(super) fn read(table: Table, input: &mut Input) -> Result<(), InputError> {
    let name = Some(table.source.name.as_str());
    if table.has("sn") || (table.has("gpu") && table.has("model") && !table.has("num_gpu")) {
        table.expect_columns(&NODE_COLUMNS, &["model"])?;
        for row in table.rows() {
            let row = row?;
            let node = parse_node(&node(&row)?);
            node.and_then(|node| input.add_node(node)).map_err(|error| row.error(error))?;
        }
    } else if table.has("cpu_request_milli") {
        input.skip("table", name, "it is a usage table, which `berth size` reads");
    } else if POD_COLUMNS.iter().any(|column| table.has(column)) {
        table.expect_columns(&POD_COLUMNS, &OPTIONAL_POD_COLUMNS)?;
        let has_both = |a, b| table.has(a) && table.has(b);
        if has_both("submit", "creation_time") || has_both("duration", "deletion_time") {
            return Err(
                table.error("give either submit and duration, or creation_time and deletion_time")
            );
        }
        for row in table.rows() {
            input.workloads.push(workload(&table, &row?)?);
        }
    } else if table.source.in_folder {
        input.skip("file", name, "it is not a table of nodes or pods");
    } else {
        let (nodes, pods) = (NODE_COLUMNS.join(", "), POD_COLUMNS.join(", "));
        return Err(
            table.error(format!("found no header; nodes need {nodes}, and pods need {pods}"))
        );
    }
    Ok(())
}

fn memory_bytes(row: &Row) -> Result<u64, InputError> {
    let bytes = row.required_whole("memory_mib")?.checked_mul(1 << 20);
    bytes
        .filter(|bytes| *bytes < 1 << 63)
        .ok_or_else(|| row.error("memory_mib is too large; is it in bytes?"))
}

fn gpu_count(row: &Row, column: &str) -> Result<u64, InputError> {
    match row.required_whole(column)? {
        count if count <= MAX_GPUS as u64 => Ok(count),
        count => {
            Err(row.error(format!("{column} is {count}, and a node has at most {MAX_GPUS} GPUs")))
        }
    }
}

fn node(row: &Row) -> Result<Value, InputError> {
    let (name, cpu_milli) = (row.name("sn")?, row.required_whole("cpu_milli")?);
    let mut node =
        machine_node(name, cpu_milli, memory_bytes(row)?, gpu_count(row, "gpu")?, u32::MAX);
    if let Some(model) = row.text("model")? {
        node["metadata"]["labels"][GPU_MODEL_LABEL] = model.to_uppercase().into();
    }
    Ok(node)
}

fn workload(table: &Table, row: &Row) -> Result<Workload, InputError> {
    let pod = pod(row)?;
    let replicas = match row.whole("pods")? {
        None | Some(1) => Replicas::Single,
        Some(count @ 2..=MAX_GANG) => Replicas::Gang(count as u32),
        Some(count) => {
            return Err(row.error(format!("pods is {count}; a gang has 1 to {MAX_GANG}")));
        }
    };
    let (arrives_at, duration_ms) = times(table, row)?;
    Ok(Workload::of_row(pod, replicas, arrives_at, duration_ms))
}

fn pod(row: &Row) -> Result<RowPod, InputError> {
    const WHOLE: u64 = WHOLE_GPU_MILLI as u64;
    let as_list = |models: &str| {
        Vec::from_iter(models.split(['|', ',']).map(|model| model.trim().to_uppercase()))
    };
    let gpus = gpu_count(row, "num_gpu")?;
    let gpu_milli = row.whole("gpu_milli")?.unwrap_or(WHOLE);
    if !matches!((gpus, gpu_milli), (0, 0 | WHOLE) | (1.., 1..=WHOLE)) {
        let meaning = "it is thousandths of each GPU, from 1 to 1000";
        return Err(row.error(format!("gpu_milli is {gpu_milli} with num_gpu {gpus}; {meaning}")));
    }
    Ok(RowPod {
        name: row.name("name")?.into(),
        namespace: row.text("tenant")?.unwrap_or(DEFAULT_NAMESPACE).into(),
        user: row.text("user")?.map(String::from),
        time_limit_ms: row.seconds_as_ms("time_limit")?.filter(|ms| *ms > 0),
        is_movable: row.flag("movable")?,
        cpu_milli: row.required_whole("cpu_milli")?,
        memory_bytes: memory_bytes(row)?,
        gpus,
        gpu_milli,
        gpu_models: row.text("gpu_spec")?.map(as_list),
    })
}

/// When the row arrives, and how long it runs once it has started.
fn times(table: &Table, row: &Row) -> Result<(Timestamp, Option<u64>), InputError> {
    let arrives_at = match ["submit", "creation_time"].into_iter().find(|column| table.has(column))
    {
        Some(column) => row.required(column, row.seconds_as_ms(column)?)?,
        None => 0,
    };
    let Some(leaves_at) = row.seconds_as_ms("deletion_time")? else {
        return Ok((arrives_at, row.seconds_as_ms("duration")?));
    };
    let duration_ms = leaves_at.checked_sub(arrives_at);
    Ok((
        arrives_at,
        Some(duration_ms.ok_or_else(|| row.error("deletion_time is before its arrival"))?),
    ))
}
