"""Write the synthetic example tables: python examples/generate.py"""

from datetime import date, timedelta
from pathlib import Path

import numpy as np

OUTPUT_DIRECTORY = Path(__file__).parent
CHINESE_TRANSLATIONS = {
    "area": "面积",
    "bedrooms": "卧室数",
    "age": "房龄",
    "district": "地段",
    "price": "价格",
    "centre": "市中心",
    "harbour": "港区",
    "hills": "山区",
}


def generate_houses_csv(rng: np.random.Generator, row_count: int = 200) -> str:
    """Return a CSV of house prices that are linear in the features, with Gaussian noise."""
    area = rng.lognormal(7.4, 0.3, row_count).round()
    bedrooms = np.clip(area / 550 + rng.normal(0, 0.7, row_count), 1, 6).round()
    age = rng.integers(0, 70, row_count)
    premiums = {"centre": 45_000, "harbour": 20_000, "hills": 0}
    district = rng.choice(list(premiums), row_count)
    price = 40_000 + 135 * area + 6_000 * bedrooms - 700 * age + rng.normal(0, 22_000, row_count)
    price += [premiums[name] for name in district]
    rows = zip(area, bedrooms, age, district, price.round(-2), strict=True)
    lines = ("{:.0f},{:.0f},{},{},{:.0f}\n".format(*row) for row in rows)
    return "area,bedrooms,age,district,price\n" + "".join(lines)


def translate_to_chinese(houses_csv: str) -> str:
    """Return `houses_csv` with its column names and districts in Chinese."""
    for word, translation in CHINESE_TRANSLATIONS.items():
        houses_csv = houses_csv.replace(word, translation)
    return houses_csv


def format_european_number(value: float, decimals: int) -> str:
    """Format `value` with a decimal comma and points between thousands, as in 1.234,5."""
    return f"{value:,.{decimals}f}".translate(str.maketrans(",.", ".,"))


def generate_rents_csv(rng: np.random.Generator, row_count: int = 240) -> str:
    """Return a European spreadsheet export: title, semicolons, units, missing values and total."""
    lines = ["Rental listings (synthetic)", "", "No.;Listed;City;Size;Floor;Balcony;Rent"]
    city_effects = {"Köln": 0.0, "München": 0.42, "Leipzig": -0.35}
    total_rent = 0
    for row_number in range(1, row_count + 1):
        city = rng.choice(list(city_effects))
        size = rng.lognormal(4.15, 0.4)
        floor = rng.integers(0, 7)
        has_balcony = rng.random() < 0.45
        mean_log_rent = 3.0 + 0.9 * np.log(size) + city_effects[city] + 0.07 * has_balcony
        rent = round(np.exp(mean_log_rent + rng.normal(0, 0.11)))
        total_rent += rent
        fields = [
            row_number,
            f"{date(2025, 1, 1) + timedelta(days=int(1.5 * row_number)):%d.%m.%Y}",
            city,
            "n/a" if row_number % 47 == 0 else f"{format_european_number(size, 1)} m²",
            floor,
            "yes" if has_balcony else "no",
            f"{format_european_number(rent, 2)} €",
        ]
        lines.append(";".join(map(str, fields)))
    return "\r\n".join([*lines, f"Total;;;;;;{format_european_number(total_rent, 2)} €", ""])


def generate_stores_csv(rng: np.random.Generator, store_count: int = 30) -> str:
    """Return a panel of stores, of which every other one sells 8% more from 2020 on."""
    year_effects = dict(zip(range(2017, 2023), rng.normal(0, 0.05, 6), strict=True))
    lines = ["store,year,refitted,sales"]
    for index in range(store_count):
        store_effect, is_refitted = rng.normal(6, 0.4), index % 2
        for year, year_effect in year_effects.items():
            sales = np.exp(store_effect + year_effect + rng.normal(0, 0.04))
            sales *= 1.08 if is_refitted and year >= 2020 else 1
            lines.append(f"S{index + 1:02},{year},{is_refitted},{sales:.0f}")
    return "\n".join([*lines, ""])


if __name__ == "__main__":
    houses = generate_houses_csv(np.random.default_rng(1))
    chinese_houses = translate_to_chinese(houses)
    rents = generate_rents_csv(np.random.default_rng(2))
    (OUTPUT_DIRECTORY / "houses.csv").write_bytes(houses.encode())
    (OUTPUT_DIRECTORY / "houses_zh.csv").write_bytes(chinese_houses.encode("utf-8-sig"))
    (OUTPUT_DIRECTORY / "rents.csv").write_bytes(rents.encode("cp1252"))
    stores = generate_stores_csv(np.random.default_rng(3))
    (OUTPUT_DIRECTORY / "stores.csv").write_bytes(stores.encode())
