//! What `rank-devices` is given.

use serde::Serialize;

#[derive(Clone, Debug, Serialize)]
pub enum Attribute {
    Flag(bool),
    Number(i64),
    Text(String),
    Version(String),
}

#[derive(Clone, Debug, Serialize)]
pub struct Supply {
    pub name: String,
    pub total: u64,
    pub free: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Device {
    pub driver: String,
    pub pool: String,
    pub name: String,
    pub attributes: Vec<(String, Attribute)>,
    pub capacity: Vec<Supply>,
    pub counters: Vec<Supply>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Request {
    pub claim: String,
    pub name: String,
    pub count: u32,
    pub candidates: Vec<u32>,
}

#[derive(Clone, Debug)]
pub struct DeviceOffer {
    pub node: super::types::NodeId,
    pub devices: Vec<Device>,
    pub requests: Vec<Request>,
}
