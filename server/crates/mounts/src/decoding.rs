//! Sets an array up to give its values, and samples those.

use arrayd_files::{box_in, indices};
use arrayd_memory::Memory;
use arrayd_source::{Decoding, Packing};
use arrayd_tensor::{Cancel, DType, Result, Scalar, Shape, Tensor, bail, error};

use crate::Mounted;
use crate::cf::{Decoder, TimeAxis, unpack_time};
use crate::chunk::Fetched;
use crate::coordinates::time_units_of_bounds;
use crate::file::Samples;
use crate::finder::{Finder, Place};
use crate::mounted::Reader;
use crate::storage::stable_hash;

impl Mounted {
    /// Makes the array, which is at `place`, give values that are decoded as far as `decoding` says.
    pub(crate) fn decode(&mut self, decoding: Decoding, place: &Place, finder: &Finder) -> Result<()> {
        self.share_blocks(place);
        if decoding == Decoding::Nothing {
            return Ok(());
        }
        let packing = self.packing()?;
        if let Some((units, calendar)) = time_units_of_bounds(self, place, finder)? {
            self.conventions.units.get_or_insert(units);
            self.conventions.calendar = self.conventions.calendar.take().or(calendar);
        }
        let times =
            if decoding == Decoding::All { self.time_decoder(finder.memory, finder.cancel)? } else { None };
        match times {
            Some(decoder) => self.set_decoder(decoder),
            None => self.header.packing = packing,
        }
        Ok(())
    }

    /// The array that a request has just saved, with the dtype that a load will give unless it holds CF's times.
    pub(crate) fn into_saved(mut self) -> Self {
        self.header.packing = self.packing().unwrap_or_default();
        self.conventions.ticks.into_iter().for_each(|dtype| self.set_decoder(Decoder::reinterpret(dtype)));
        self
    }

    pub(crate) fn packing(&self) -> Result<Option<Packing>> {
        let name = &self.header.name;
        let refusal =
            |error| error!(InvalidArgument, "array {name:?} can only be loaded with decode=False: {error}");
        self.conventions.packing.clone().map_err(refusal)
    }

    /// Undoes the decoding of its times, if there is one.
    pub(crate) fn keep_times_as_numbers(&mut self) -> Result<()> {
        if self.decoder.take().is_some() {
            (self.header.grid.dtype, self.header.packing) = (self.reader.grid().dtype, self.packing()?);
        }
        Ok(())
    }

    /// Has each chunk decoded as it is read.
    pub(crate) fn set_decoder(&mut self, decoder: Decoder) {
        (self.header.grid.dtype, self.header.packing) = (decoder.dtype, None);
        self.decoder = Some(decoder);
    }

    /// What makes dates or durations of its numbers, if they are such and `datetime64` can hold them. As in xarray, its
    /// first and last elements decide that.
    fn time_decoder(&self, memory: &Memory, cancel: &Cancel) -> Result<Option<Decoder>> {
        let (conventions, packing, raw) = (&self.conventions, self.packing()?, self.reader.grid().dtype);
        if let Some(dtype) = conventions.ticks {
            return Ok(Some(Decoder::reinterpret(dtype)));
        } else if raw == DType::Bool || raw != raw.real() {
            return Ok(None);
        } else if let Some(dtype @ DType::Timedelta(_)) = conventions.noted_dtype {
            let axis = conventions.units.as_deref().and_then(TimeAxis::of_durations);
            return Ok(axis.and_then(|axis| Decoder::times(packing, axis, dtype)));
        }
        let Some(axis) = conventions.time_axis().filter(|axis| axis.calendar.is_gregorian()) else {
            return Ok(None);
        };
        let ends = self.stored_ends(memory, cancel)?;
        let ends: Vec<_> = ends.iter().filter_map(|&end| unpack_time(end, raw, packing.as_ref())).collect();
        Ok(axis.spanning(&ends).and_then(|(axis, unit)| Decoder::times(packing, axis, DType::Datetime(unit))))
    }

    /// Its first and last values, or none if it is empty. Those of times are their ticks.
    pub(crate) fn ends(&self, memory: &Memory, cancel: &Cancel) -> Result<Vec<Scalar>> {
        let unpacking = Decoder::numbers(self.header.packing.clone(), self.header.dtype());
        let (decoder, raw) = (self.decoder.as_ref().unwrap_or(&unpacking), self.reader.grid().dtype);
        self.stored_ends(memory, cancel)?.into_iter().map(|end| decoder.value(end, raw)).collect()
    }

    fn stored_ends(&self, memory: &Memory, cancel: &Cancel) -> Result<Vec<Scalar>> {
        let grid = self.reader.grid();
        if grid.shape.contains(&0) {
            return Ok(Vec::new());
        } else if let Some(ends) = self.samples().and_then(|samples| samples.ends.get()) {
            return Ok(ends.clone());
        }
        let last: Shape = (0..grid.shape.len()).map(|axis| grid.count(axis) - 1).collect();
        let element = |chunk: &Tensor, position: usize| {
            Scalar::read(grid.dtype, &chunk.buffer()[chunk.layout().place(position) * grid.dtype.size()..])
        };
        let mut chunk = self.read_stored(&vec![0; last.len()], memory, cancel)?;
        let first = element(&chunk, 0);
        if last.iter().any(|&number| number > 0) {
            drop(chunk);
            chunk = self.read_stored(&last, memory, cancel)?;
        }
        let ends = vec![first, element(&chunk, chunk.size() - 1)];
        self.samples().inspect(|samples| drop(samples.ends.set(ends.clone())));
        Ok(ends)
    }

    /// A hash of its unpacked values and their positions, whatever its dtype and chunks.
    pub(crate) fn digest(&self, memory: &Memory, cancel: &Cancel) -> Result<u64> {
        if let Some(&digest) = self.samples().and_then(|samples| samples.digest.get()) {
            return Ok(digest);
        }
        let grid = self.reader.grid();
        let decoder = Decoder::numbers(self.conventions.packing.clone().unwrap_or_default(), DType::Float64);
        let mut digest = 0u64;
        for index in indices((0..grid.shape.len()).map(|axis| 0..grid.count(axis)).collect()) {
            let chunk = self.read_stored(&index, memory, cancel)?;
            let places = box_in(&grid.shape, &grid.corner(&index), chunk.shape());
            for (position, number) in chunk.scalars().enumerate() {
                let bits = |x: f64| if x.is_nan() { u64::MAX } else { (x + 0.0).to_bits() };
                let value = decoder.value(number, grid.dtype)?;
                // What a float cannot hold of a large integer.
                let rest =
                    if let Scalar::Int(integer) = value { integer - integer as f64 as i128 } else { 0 };
                let (re, im) = value.parts();
                let hash = stable_hash([places.place(position) as u64, bits(re), bits(im), rest as u64]);
                // Squared, since a CRC is linear, and swapping two values would leave a plain sum nearly as it is.
                digest = digest.wrapping_add(hash.wrapping_mul(hash.rotate_left(32) | 1));
            }
        }
        self.samples().inspect(|samples| _ = samples.digest.set(digest));
        Ok(digest)
    }

    fn samples(&self) -> Option<&Samples> {
        if let Reader::File(array) = &self.reader { Some(&array.metadata.samples) } else { None }
    }

    fn read_stored(&self, index: &[usize], memory: &Memory, cancel: &Cancel) -> Result<Tensor> {
        let Fetched::Fresh(chunk, _) = self.stored_chunk(index, None, memory, cancel)? else {
            bail!(Internal, "a chunk that was never read counts as unchanged")
        };
        Ok(chunk)
    }
}
