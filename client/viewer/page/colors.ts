// Colours as the canvas needs them. Those of the page itself are in style.css.

// As ImageData stores it, so that a lane can be painted pixel by pixel.
export type Pixel = number;

function hsl(hue: number, saturation: number, lightness: number): Pixel {
    const channel = (n: number): number => {
        const k = (n + hue / 30) % 12;
        const reach = saturation * Math.min(lightness, 1 - lightness);
        return Math.round(255 * (lightness - reach * Math.max(-1, Math.min(k - 3, 9 - k, 1))));
    };
    return (0xff000000 | (channel(4) << 16) | (channel(8) << 8) | channel(0)) >>> 0;
}

export function css(pixel: Pixel): string {
    return `rgba(${pixel & 255},${(pixel >>> 8) & 255},${(pixel >>> 16) & 255},${(pixel >>> 24) / 255})`;
}

export function faded(pixel: Pixel, opacity = 0x30): Pixel {
    return pixel && ((pixel & 0xffffff) | (opacity << 24)) >>> 0;
}

export function hashOf(text: string): number {
    let hash = 0x811c9dc5;
    for (let i = 0; i < text.length; i++) hash = Math.imul(hash ^ text.charCodeAt(i), 0x01000193);
    return (hash ^ (hash >>> 15)) >>> 0;
}

// Neither red, which is for loss and lateness, nor so close to each other that neighbours blur.
const HUES = [24, 40, 54, 88, 140, 166, 188, 206, 224, 250, 278, 318];

export class Palette {
    readonly background = this.variable("background");
    readonly raised = this.variable("raised");
    readonly line = this.variable("line");
    readonly grid = this.variable("grid");
    readonly text = this.variable("text");
    readonly muted = this.variable("muted");
    readonly accent = this.variable("accent");
    readonly danger = this.variable("danger");
    readonly onColor = this.dark ? "#f4f6fa" : "#1a1f29";

    readonly good = this.shade(140, 0);
    readonly bad = hsl(2, 0.72, this.dark ? 0.5 : 0.68);
    readonly neutral = hsl(220, 0.1, this.dark ? 0.36 : 0.8);
    readonly runnable = this.shade(206, 0);
    readonly blocked = this.shade(24, 0);
    readonly tick = hsl(220, 0.2, this.dark ? 0.72 : 0.4);
    private readonly named = HUES.flatMap((hue) => [this.shade(hue, 0), this.shade(hue, 1)]);

    constructor(readonly dark: boolean) {}

    ofHash(hash: number): Pixel {
        return this.named[hash % this.named.length];
    }

    // Stronger, for a thin line.
    inkOfHash(hash: number): Pixel {
        return hsl(HUES[hash % HUES.length], 0.6, this.dark ? 0.62 : 0.42);
    }

    private shade(hue: number, variant: number): Pixel {
        // Blue and violet look darker than they are.
        const lift = hue > 215 && hue < 300 ? 0.07 : 0;
        return this.dark
            ? hsl(hue, 0.4, 0.38 + 1.5 * lift - 0.06 * variant)
            : hsl(hue, 0.62, 0.71 + lift + 0.07 * variant);
    }

    private variable(name: string): string {
        return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
    }
}
