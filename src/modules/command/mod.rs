//! The command-line side of the host. Outside it, only a module's own `command` directory uses clap and progress bars.

mod host;
mod progress_bar;
mod subcommands;

pub use host::Host;
pub use progress_bar::create_progress_bar;
pub use subcommands::ModuleCommands;
pub(crate) use subcommands::Subcommands;

/// Implements `clap::ValueEnum` for [`NamedEnum`](super::named_enum::NamedEnum)s, with their doc comments as help.
macro_rules! impl_value_enum {
    ($($enum_type:ty),*) => {$(
        impl clap::ValueEnum for $enum_type {
            fn value_variants<'a>() -> &'a [Self] {
                <Self as $crate::modules::named_enum::NamedEnum>::ALL
            }

            fn to_possible_value(&self) -> Option<clap::builder::PossibleValue> {
                use $crate::modules::named_enum::NamedEnum as _;
                let value = clap::builder::PossibleValue::new(self.get_name());
                Some(self.get_description().into_iter().fold(value, clap::builder::PossibleValue::help))
            }
        }
    )*};
}
pub(super) use impl_value_enum;
