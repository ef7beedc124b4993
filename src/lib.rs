pub mod gate;
pub mod schema;
pub mod wire;
