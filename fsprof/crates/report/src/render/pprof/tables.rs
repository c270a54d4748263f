//! Fills the tables of strings, functions and locations to which pprof's samples refer.

use fsprof_profile::{Frame, Profile};
use rustc_hash::FxHashMap;

use super::message::{self, Function, Line, Location, Mapping};
use crate::render::terminal::safe;
use crate::render::words::place;

pub(crate) struct Tables<'a> {
    pub message: message::Profile,
    profile: &'a Profile,
    strings: FxHashMap<String, u64>,
    functions: FxHashMap<(u64, u64), u64>,
    locations: FxHashMap<LocationKey, u64>,
}

#[derive(PartialEq, Eq, Hash)]
enum LocationKey {
    Code { site: usize },
    Data { function: u64 },
}

impl<'a> Tables<'a> {
    pub(crate) fn new(profile: &'a Profile) -> Self {
        let (message, strings, functions, locations) = Default::default();
        let mut tables = Self { message, profile, strings, functions, locations };
        // The format reserves index 0 for this.
        tables.string("");
        for (module, id) in profile.modules.iter().zip(1..) {
            let file = tables.string(&module.path);
            let build_id = tables.string(module.build_id.as_deref().unwrap_or_default());
            tables.message.mappings.push(Mapping { id, file, build_id, has_functions: true });
        }
        tables
    }

    /// pprof prints what it is given, so the text is made safe for a terminal here.
    pub(crate) fn string(&mut self, text: &str) -> u64 {
        let strings = &mut self.message.strings;
        *self.strings.entry(safe(text).into()).or_insert_with_key(|text| {
            strings.push(text.clone());
            strings.len() as u64 - 1
        })
    }

    /// The location of an instruction, with the functions that were inlined there.
    pub(crate) fn code(&mut self, site: usize) -> u64 {
        let profile = self.profile;
        let (known, fallback) = (&profile.sites[site], place(&profile.code(site)));
        let nameless = [Frame::default()];
        let frames = if known.frames.is_empty() { &nameless[..] } else { &known.frames };
        let lines = frames.iter().map(|Frame { function, file, line }| Line {
            function: self.function(function.as_ref().unwrap_or(&fallback), file.as_deref()),
            number: line.unwrap_or(0),
        });
        let location = Location {
            id: 0,
            mapping: known.module.map_or(0, |module| module as u64 + 1),
            address: known.address.0,
            lines: lines.collect(),
        };
        self.location(LocationKey::Code { site }, location)
    }

    /// A location that stands for data, in the guise of a function.
    pub(crate) fn data(&mut self, name: &str) -> u64 {
        let function = self.function(name, None);
        let lines = vec![Line { function, number: 0 }];
        self.location(LocationKey::Data { function }, Location { lines, ..Location::default() })
    }

    fn function(&mut self, name: &str, file: Option<&str>) -> u64 {
        let (name, file) = (self.string(name), self.string(file.unwrap_or_default()));
        let functions = &mut self.message.functions;
        *self.functions.entry((name, file)).or_insert_with(|| {
            let id = functions.len() as u64 + 1;
            functions.push(Function { id, name, file });
            id
        })
    }

    fn location(&mut self, place: LocationKey, location: Location) -> u64 {
        let locations = &mut self.message.locations;
        *self.locations.entry(place).or_insert_with(|| {
            let id = locations.len() as u64 + 1;
            locations.push(Location { id, ..location });
            id
        })
    }
}
