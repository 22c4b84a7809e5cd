//! A broken rule, and the line on which it is broken.

use serde_saphyr::granit_parser::{Event, Parser};

pub(super) struct Fault {
    cause: String,
    /// The keys and list positions that lead to the bad value.
    path: Vec<String>,
}

/// An open mapping or list, and where the parser is in it.
enum Level {
    /// Holds the key while its value is read.
    Mapping(Option<String>),
    List(usize),
}

impl Fault {
    /// With an empty `field`, the checked value itself is at fault.
    pub fn new(field: &str, cause: String) -> Self {
        let path = vec![field.into()];
        Self { cause, path }
    }

    pub fn within(mut self, step: impl ToString) -> Self {
        self.path.insert(0, step.to_string());
        self
    }

    /// `text` is the source of the spec. Parsing it again spares valid specs all bookkeeping.
    pub fn describe(&self, text: &str) -> String {
        format!("{} at line {}", self.cause, self.line(text))
    }

    /// The line of the bad value, or of the nearest thing around it if it is absent or an alias.
    fn line(&self, text: &str) -> usize {
        let mut levels: Vec<Level> = Vec::new();
        let mut line = 1;
        for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
            if let (Some(Level::Mapping(key @ None)), Some((name, _))) =
                (levels.last_mut(), event.scalar())
            {
                *key = Some(name.into());
                continue;
            }
            let mut steps = levels.iter().zip(&self.path);
            let on_path = levels.len() <= self.path.len() && steps.all(|(at, step)| at.is(step));
            if event.is_node() && on_path {
                line = span.start.line();
            }
            match event {
                Event::DocumentEnd { .. } => break,
                Event::MappingStart { .. } => levels.push(Level::Mapping(None)),
                Event::SequenceStart { .. } => levels.push(Level::List(0)),
                Event::MappingEnd { .. } | Event::SequenceEnd { .. } => {
                    levels.pop();
                    advance(&mut levels);
                }
                _ if event.is_node() => advance(&mut levels),
                _ => {}
            }
        }
        line
    }
}

impl Level {
    fn is(&self, step: &str) -> bool {
        match self {
            Self::Mapping(key) => key.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(step)),
            Self::List(position) => step.parse() == Ok(*position),
        }
    }
}

/// Moves past a whole value.
fn advance(levels: &mut [Level]) {
    match levels.last_mut() {
        Some(Level::Mapping(key)) => *key = None,
        Some(Level::List(position)) => *position += 1,
        None => {}
    }
}
