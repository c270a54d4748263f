//! What a language runtime tells of a sighting, on its way into a profile.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Frame;

/// The innermost first.
pub type Frames = Arc<[Frame]>;

#[derive(Clone, Debug, Default)]
pub struct RuntimeNames {
    pub object: ObjectTag,
    pub code: Option<CompiledCode>,
    /// What an interpreter was running.
    pub caller: Option<Frames>,
}

#[derive(Clone, Debug)]
pub struct CompiledCode {
    /// Differs between any two pieces of code that have had one address.
    pub compilation: u64,
    pub frames: Frames,
}

/// Stands for a place in an object until the profile is made. A number of 0 is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectTag {
    pub offset: u32,
    pub class: u16,
    pub name: u16,
}

/// What some bytes are to a runtime, where that decides the cure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RuntimeRole {
    StaticField,
    /// The word of a Java object that holds its lock.
    ObjectHeader,
    /// What takes its place once threads have had to wait.
    Monitor,
    /// The byte that the JVM writes when a reference is stored in some part of its heap.
    Card,
    /// One that is written only if it changes.
    ConditionalCard,
    /// The interface that a Java class was last checked against.
    SupertypeCache,
    ReferenceCount,
    /// Of a Python object.
    ObjectLock,
}
