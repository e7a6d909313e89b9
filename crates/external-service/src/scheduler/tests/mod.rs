mod executor;
mod schedule;
