//! The end-to-end tests: one binary, so that it links once, with a module for each topic.

mod advice;
mod arm64;
mod bad_input;
mod cgroups;
mod connection;
mod debug_info;
mod doctor;
mod handoffs;
mod hardware;
mod harness;
mod keeps_going;
mod lifecycle;
mod machine;
mod names;
mod packages;
mod postgres;
mod production;
mod recordings;
mod saved;
mod serve;
mod spe;
mod targets;
mod verdicts;
mod views;
mod watchpoints;
