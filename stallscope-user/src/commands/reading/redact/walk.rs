//! Deserializes a value while it replaces all its text, map keys included.
//!
//! JSON alone cannot tell a name from an enum's variant or a struct's field. The type that is being
//! read can, by what it asks the deserializer for.

use std::rc::Rc;

use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, EnumAccess, Expected, IntoDeserializer,
    VariantAccess, Visitor,
    value::{MapDeserializer, SeqDeserializer},
};
use serde_json::{Error, Number, Result, Value};

/// Takes the field and its text. The field is the innermost `Type.field` or `Enum.variant`, then
/// the field or the position within a variant, and `.key` for the key of a map.
pub type Replace<'a> = &'a dyn Fn(&str, &str) -> String;

/// Whether a visitor reads the counts of a histogram, which a recording packs into a string.
pub fn reads_histogram(visitor: &dyn Expected) -> bool {
    visitor.to_string() == "a histogram's buckets"
}

pub fn replace_text<T: DeserializeOwned>(value: Value, replace: Replace) -> Result<T> {
    T::deserialize(Walk { value, field: "".into(), replace })
}

struct Walk<'a> {
    value: Value,
    field: Rc<str>,
    replace: Replace<'a>,
}

impl Walk<'_> {
    fn fields<'de, V: Visitor<'de>>(self, owner: &str, visitor: V) -> Result<V::Value> {
        let (Value::Object(fields), replace) = (self.value, self.replace) else {
            return Err(serde::de::Error::custom(format!("{owner} is not an object")));
        };
        let walk = |(name, value): (String, Value)| {
            let field = format!("{owner}.{name}").into();
            (name, Self { value, field, replace })
        };
        MapDeserializer::new(fields.into_iter().map(walk)).deserialize_any(visitor)
    }
}

/// JSON has a number in quotes where it is a map's key.
macro_rules! integers {
    ($($method:ident)*) => {$(
        fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
            match self.value {
                Value::String(key) => key.parse::<Number>()?.$method(visitor),
                value => value.$method(visitor),
            }
        }
    )*};
}

impl<'de> Deserializer<'de> for Walk<'_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        let Self { value, field, replace } = self;
        let walk = |value| Self { value, field: field.clone(), replace };
        match value {
            Value::String(text) => visitor.visit_string(replace(&field, &text)),
            Value::Array(items) => {
                SeqDeserializer::new(items.into_iter().map(walk)).deserialize_any(visitor)
            }
            Value::Object(entries) => {
                let field: Rc<str> = format!("{field}.key").into();
                let key = |key| Self { value: Value::String(key), field: field.clone(), replace };
                let entries = entries.into_iter().map(|(name, value)| (key(name), walk(value)));
                MapDeserializer::new(entries).deserialize_any(visitor)
            }
            plain => plain.deserialize_any(visitor),
        }
    }

    fn deserialize_str<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if reads_histogram(&visitor) {
            self.value.deserialize_str(visitor)
        } else {
            self.deserialize_any(visitor)
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value> {
        self.fields(name, visitor)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        match self.value {
            Value::Object(entries) if entries.len() == 1 => {
                let (variant, value) = entries.into_iter().next().expect("it has one");
                let field = format!("{name}.{variant}").into();
                visitor.visit_enum(Variant(variant, Self { value, field, ..self }))
            }
            // A variant without content, or an error.
            Value::String(_) => self.value.deserialize_enum(name, variants, visitor),
            _ => Err(serde::de::Error::custom(format!("{name} is not one variant"))),
        }
    }

    fn deserialize_identifier<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.value.deserialize_identifier(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    integers!(deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64);
    integers!(deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64);
    serde::forward_to_deserialize_any! {
        bool f32 f64 char string bytes byte_buf unit unit_struct seq tuple tuple_struct map
    }
}

impl IntoDeserializer<'_, Error> for Walk<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

/// Its name and its content.
struct Variant<'a>(String, Walk<'a>);

impl<'de, 'a> EnumAccess<'de> for Variant<'a> {
    type Error = Error;
    type Variant = Walk<'a>;

    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Walk<'a>)> {
        Ok((seed.deserialize(Value::String(self.0))?, self.1))
    }
}

impl<'de> VariantAccess<'de> for Walk<'_> {
    type Error = Error;

    fn unit_variant(self) -> Result<()> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value> {
        seed.deserialize(self)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, visitor: V) -> Result<V::Value> {
        let Self { value, field, replace } = self;
        let items: Vec<Value> = serde_json::from_value(value)?;
        let walk = |(at, value)| Self { value, field: format!("{field}.{at}").into(), replace };
        SeqDeserializer::new(items.into_iter().enumerate().map(walk)).deserialize_any(visitor)
    }

    fn struct_variant<V: Visitor<'de>>(self, _: &[&str], visitor: V) -> Result<V::Value> {
        let variant = self.field.clone();
        self.fields(&variant, visitor)
    }
}
