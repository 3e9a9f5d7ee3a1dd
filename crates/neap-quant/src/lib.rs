//! Element types, quantised block layouts and their codecs.
