#include "arrays.hpp"
#include "core/dispatch.hpp"
#include "cpu/host.hpp"
#include "tests.hpp"

namespace fastlin::test {

// Bit for bit against scalars, which holds every instruction set and thread count to one result.
void blends(Device&) {
  with_float(any_real(), [&]<class T>() {
    const Index count = awkward(coin() ? 300 : 100'000);
    const auto draw = [&](bool present) {
      return present ? Array(kDType<T>, count, 1).randomize() : Array();
    };
    const Array added = draw(true), base = draw(coin()), weights = draw(coin()), probe = draw(true);
    const Array to = draw(true);
    const T gain = T(uniform());
    const double product = cpu::device().blend(
        {count, to.at<T>(), base.at<T>(), gain, added.at<T>(), weights.at<T>(), probe.at<T>()});

    const auto times = [](T a, T b) {
      const volatile T rounded = a * b;  // never fused
      return rounded;
    };
    constexpr Index kRun = 1024, kLanes = 128 / sizeof(T);
    double expected = 0;
    for (Index first = 0; first < count; first += kRun) {
      T sums[kLanes] = {};
      for (Index i = first; i < min(first + kRun, count); ++i) {
        const T value =
            times(times(gain, T(added(i))), weights ? T(weights(i)) : 1) + (base ? T(base(i)) : 0);
        expect(to(i) == value, "each value is rounded as a scalar's is");
        sums[i % kLanes] += times(value, T(probe(i)));
      }
      for (Index half = kLanes / 2; half > 0; half /= 2) {
        for (Index i = 0; i < half; ++i) sums[i] += sums[i + half];
      }
      expected += sums[0];
    }
    expect(product == expected, "the sum has one order");
  });
}

}  // namespace fastlin::test
