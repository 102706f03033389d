//! Enums whose variants have names in options, files and results.

/// An enum of unit variants with names. [`define_named_enum`] implements it.
pub(crate) trait NamedEnum: Copy + 'static {
    /// Every variant, in order of declaration.
    const ALL: &'static [Self];

    /// The variant's name.
    fn get_name(self) -> &'static str;

    /// The first line of the variant's doc comment.
    fn get_description(self) -> Option<&'static str>;

    /// The variant called `name`, ignoring ASCII case.
    fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|variant| variant.get_name().eq_ignore_ascii_case(name))
    }
}

/// Defines an enum whose variants are written `Variant = "name",`, and implements [`NamedEnum`] for it.
macro_rules! define_named_enum {
    (@description [doc = $text:literal] $($other_attributes:tt)*) => { Some($text.trim()) };
    (@description $($attributes:tt)*) => { None };
    (
        $(#[$enum_attribute:meta])*
        $visibility:vis enum $enum_type:ident { $($(#[$($attribute:tt)*])* $variant:ident = $name:literal,)* }
    ) => {
        $(#[$enum_attribute])*
        $visibility enum $enum_type { $($(#[$($attribute)*])* $variant,)* }

        impl $crate::modules::named_enum::NamedEnum for $enum_type {
            const ALL: &'static [Self] = &[$(Self::$variant),*];

            fn get_name(self) -> &'static str {
                match self { $(Self::$variant => $name),* }
            }

            fn get_description(self) -> Option<&'static str> {
                match self { $(Self::$variant => define_named_enum!(@description $([$($attribute)*])*)),* }
            }
        }
    };
}
pub(super) use define_named_enum;
