//! Enums whose values are spelled as one PTX suffix each, so that the printer and the parser share one table.

/// A value that PTX spells as a fixed word.
pub trait Keyword: Copy {
    /// The spelling, without the leading dot.
    fn name(self) -> &'static str;
    /// The value with this spelling.
    fn from_name(name: &str) -> Option<Self>;
}

/// Declares an enum and its [`Keyword`] table. Spellings after `|` are accepted but never printed.
macro_rules! keywords {
    ($(#[$meta:meta])* pub enum $name:ident {
        $($(#[$doc:meta])* $variant:ident = $text:literal $(| $alias:literal)*),* $(,)?
    }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $($(#[$doc])* $variant),*
        }

        impl $crate::Keyword for $name {
            fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text),*
                }
            }

            fn from_name(name: &str) -> Option<Self> {
                match name {
                    $($text $(| $alias)* => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}
pub(crate) use keywords;
