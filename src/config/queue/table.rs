//! Turns the table of a queue's settings into code.

/// Makes `Queue`, its defaults, its TOML keys, its plain setters and its inheritance from one table.
/// The parent module says how to write an entry.
macro_rules! queue_settings {
    (
        below { $($(#[$below_doc:meta])* $below:ident: $below_type:ty;)* }
        settings {$(
            $(#[$doc:meta])*
            $field:ident: $type:ty = $default:expr
            $(, setter: $argument:ty)?
            $(, inherit: $inherit:path)?
            $(, toml: $toml:path)?;
        )*}
    ) => {
        /// One queue of a [`Config`](crate::Config), with the queues below it.
        #[derive(Clone, Debug, PartialEq)]
        pub struct Queue {
            $($(#[$below_doc])* pub(crate) $below: $below_type,)*
            $($(#[$doc])* pub(crate) $field: $type,)*
        }

        impl Default for Queue {
            fn default() -> Self {
                Self { $($below: Default::default(),)* $($field: $default,)* }
            }
        }

        impl Queue {
            /// The names of the settings' fields.
            pub(super) const FIELDS: &[&str] = &[$(stringify!($field)),*];

            $(queue_settings!(@setter $(#[$doc])* $field $($argument)?);)*

            /// Fills in what it takes from its parent, which has inherited already.
            pub(super) fn inherit(&mut self, parent: &Self) {
                $($($inherit(&mut self.$field, &parent.$field);)?)*
            }

            /// Reads or writes its settings as TOML, without the queues below it.
            pub(super) fn toml_settings(&mut self, form: &mut impl Form) {
                $(queue_settings!(@toml form, $field, &mut self.$field, $default $(, $toml)?);)*
            }
        }
    };

    (@setter $(#[$doc:meta])* $field:ident) => {};
    (@setter $(#[$doc:meta])* $field:ident $argument:ty) => {
        $(#[$doc])*
        pub fn $field(self, $field: $argument) -> Self {
            Self { $field: $field.into(), ..self }
        }
    };

    (@toml $form:ident, $field:ident, $slot:expr, $default:expr) => {
        $form.value_or(stringify!($field), $slot, $default)
    };
    (@toml $form:ident, $field:ident, $slot:expr, $default:expr, $toml:path) => {
        $toml($form, $slot)
    };
}
pub(super) use queue_settings;
